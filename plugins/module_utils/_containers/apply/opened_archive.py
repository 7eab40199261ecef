"""The archive that a restore reads."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from ..._archives import snapshot_archive
from ..._core.deadline import Deadline
from ..._core.errors import refusal
from ..._model.snapshot_contents import Contents
from ..._model.snapshots import Snapshot
from ..distributions.table import DISTRIBUTIONS
from ..model.record import Record, parse_record
from .backups import RECORD_FILE, RUNTIME, Parts, temporary_folder


@dataclass(frozen=True)
class Archive:
    """A verified archive. Its datastore and keys are in a temporary folder, and the rest is streamed from the file."""

    path: Path
    snapshot: Snapshot
    folder: Path
    # Of the cluster that it was taken of.
    record: Record
    # Without the parts that the task does not load.
    contents: Contents
    # By how much the revision of the target's etcd is above the archive's.
    revisions_since: int = 0

    def stream(self, names: Iterable[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        return snapshot_archive.stream(self.path, self.snapshot, names)


@contextmanager
def opened(path: Path, parts: Parts, deadline: Deadline) -> Iterator[Archive]:
    """Verifies an archive and unpacks its small files, which it removes afterwards."""
    with temporary_folder() as folder:
        snapshot = snapshot_archive.read(path, deadline, folder)
        ours = snapshot.origin.runtime == RUNTIME and RECORD_FILE in snapshot.unpacked_sizes
        record = parse_record((folder / RECORD_FILE).read_bytes()) if ours else None
        if record is None or snapshot.origin.distribution not in DISTRIBUTIONS:
            message = f"{path} is not a snapshot of a cluster in containers."
            raise refusal("foreign_archive", message, "One of a cluster on hosts is restored by the playbook restore.")
        whole = snapshot.contents or Contents()
        if not all(record.has_node(copy.node) for copy in whole.copies):
            message = f"The archive {path} is damaged: it has a volume of a node that its cluster did not have."
            raise refusal("damaged_archive", message, "Use another copy or backup.")
        contents = replace(
            whole, copies=whole.copies if parts.volumes else (), images=whole.images if parts.images else ()
        )
        yield Archive(path, snapshot, folder, record, contents)
