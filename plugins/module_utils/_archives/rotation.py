"""Keeping the archives that backups replace, and deleting the oldest of them.

A replaced archive is named after the time and the id in its own manifest. Only a file whose name agrees with its
manifest is ever deleted, which tells ours from a copy that a user has named and from a snapshot before an upgrade.
"""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from .._core.deadline import Deadline
from .._core.errors import KubeError, RefusalError, refusal
from .._model.snapshots import Origin, Snapshot
from .._model.volumes import Volume
from . import snapshot_archive
from .archive_path import check_writable

_EXTENSION = re.compile(r"(\.tar\.gz|\.tgz|\.tar|\.gz)?$")
_ID_DIGITS = 8
# For each runtime, the code of the refusal to replace a file.
_REFUSALS = {"container": "foreign_archive", "host": "archive_exists"}


def replaceable(path: Path, cluster: str, runtime: str, deadline: Deadline, *, force: bool) -> Snapshot | None:
    """Returns the cluster's archive at the path, if there is one, and refuses to replace any other file.

    With `force`, any file may be replaced and None is returned.
    """
    check_writable(path)
    if force or not path.exists():
        return None
    code, remedy = _REFUSALS[runtime], "Choose another path, or replace it with force: true."
    try:
        found = snapshot_archive.read(path, deadline)
    except RefusalError as error:
        raise refusal(code, error.problems[0].message, remedy) from error
    if (found.origin.cluster, found.origin.runtime) != (cluster, runtime):
        message = f"{path} is an archive of {found.origin.cluster}, {found.origin.kind}."
        raise refusal(code, message, remedy)
    return found


def write(  # noqa: PLR0913 - the last three are options by keyword
    path: Path,
    origin: Origin,
    folder: Path,
    deadline: Deadline,
    *,
    volumes: Sequence[Volume] | None,
    keep: int | None,
    attachments: snapshot_archive.Attachments | None = None,
) -> dict[str, Any]:
    """Writes an archive and returns its description for the result.

    Of the archives that were at the path before, the latest `keep` stay, or all of them if `keep` is None.
    """
    replaced = snapshot_archive.peek(path)
    set_aside = partial(_set_aside, deadline=deadline)
    snapshot = snapshot_archive.write(
        path, origin, folder, deadline, volumes=volumes, attachments=attachments, before_replacing=set_aside
    )
    try:
        earlier = _earlier(path.resolve(), origin, replaced)
        staying = earlier[:keep]
        for file in earlier[len(staying) :]:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise KubeError(f"{path} was written, but its earlier archives cannot be pruned: {error}.") from error
    return {**snapshot.described(str(path)), "earlier": list(map(str, staying))}


def _earlier(target: Path, origin: Origin, replaced: Snapshot | None) -> list[Path]:
    """Returns the cluster's archives that were once at the path, the latest first."""
    # The one just replaced is the latest whatever the clock said, and a manifest's time is in whole seconds.
    ages = {
        file: (found == replaced, found.created, file.stat().st_mtime_ns)
        for file, found in _dated(target)
        if found.origin.is_of(origin)
    }
    return sorted(ages, key=ages.__getitem__, reverse=True)


def _dated(target: Path) -> Iterator[tuple[Path, Snapshot]]:
    """Yields the archives beside the target whose names are the dated names that their manifests give."""
    stem = _EXTENSION.split(target.name, maxsplit=1)[0]
    for file in target.parent.iterdir():
        found = snapshot_archive.peek(file) if file.name.startswith(f"{stem}-") and not file.is_symlink() else None
        if found and file == _dated_path(target, found):
            yield file, found


def _dated_path(target: Path, snapshot: Snapshot) -> Path:
    date = re.sub(r"[^0-9TZ]", "", snapshot.created)
    return target.with_name(_EXTENSION.sub(rf"-{date}-{snapshot.id[:_ID_DIGITS]}\g<0>", target.name, count=1))


def _set_aside(target: Path, deadline: Deadline) -> None:
    """Hard-links the archive to its dated name, so that the path holds an archive at every moment."""
    found = snapshot_archive.peek(target)
    if found is None:
        return
    dated = _dated_path(target, found)
    # A killed run may have left it, or the user may have copied it back to the path, and that copy may be cut off.
    with suppress(RefusalError):
        if not dated.is_symlink() and snapshot_archive.read(dated, deadline).id == found.id:
            return
    dated.unlink(missing_ok=True)
    try:
        os.link(target, dated)
    except OSError:
        # FAT and many network file systems have no hard links.
        target.rename(dated)
