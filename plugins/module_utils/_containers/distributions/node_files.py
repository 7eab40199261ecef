"""What kind and k3s share in examining a node's files, and in repairing them."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from ..._core.deadline import Deadline, attempt
from ..._model import damaged_data
from ..._model.certificates import Certificate, parse_certificate
from ..._model.damaged_files import DamagedFile, IsWhole, is_whole_pem, state_of
from ..engine import files
from ..engine.files import Files
from ..engine.machine import Machine
from ..model.record import ContainerNode
from .base import Cluster

# etcd names a WAL file after its number, with leading zeros.
WAL_FILES = f"{damaged_data.WAL_FOLDER}/0*.wal"
_SET_ASIDE = """
umask 077; mkdir -p "$1"; aside=$(mktemp -d "$1/damaged-$(date -u +%Y%m%dT%H%M%SZ)-XXXXXX"); shift
for file; do
  if [ -e "$file" ]; then mkdir -p "$aside${file%/*}"; cp -pL "$file" "$aside$file"; fi
  rm -f "$file"
done
rmdir "$aside" 2>/dev/null || true
"""


def certificates_in(
    found: Files, paths: Mapping[str, str], *, authorities: Collection[str], rotating: Collection[str] = ()
) -> list[Certificate]:
    """Returns the certificates among a node's files. `paths` has the path for each one's name."""
    parsed = (
        parse_certificate(
            name,
            found[path].content.decode(errors="replace"),
            is_ca=name in authorities,
            rotates=name in rotating,
            written=found[path].written,
        )
        for name, path in paths.items()
        if path in found
    )
    return [certificate for certificate in parsed if certificate]


def text_of(found: Files, path: str) -> str:
    return found[path].content.decode(errors="replace") if path in found else ""


def damaged_among(found: Files, expected: Mapping[str, IsWhole], shared: Collection[str] = ()) -> list[DamagedFile]:
    """Returns the expected files that are gone or fail their check."""
    states = {path: state_of(found[path].content if path in found else None, check) for path, check in expected.items()}
    return [DamagedFile(path, state, path in shared) for path, state in states.items() if state]


def etcd_damage(machine: Machine, folder: str, deadline: Deadline) -> str:
    """Returns the damage that the sizes of a member's files show. The node may be stopped."""
    sizes = files.sizes(machine, folder, [WAL_FILES, damaged_data.DATABASE], deadline)
    if sizes and not sizes.get(damaged_data.DATABASE):
        sizes.update(files.sizes(machine, folder, ["member/snap/*.snap", "member/snap/*.snap.db"], deadline))
    return damaged_data.damage_in_files(sizes)


def set_aside(machine: Machine, folder: str, paths: Sequence[str], deadline: Deadline) -> None:
    """Moves those of the files that exist to a new folder below `folder`."""
    machine.shell(_SET_ASIDE, deadline, folder, *paths)


def from_other_control_planes(cluster: Cluster, node: ContainerNode, paths: Sequence[str]) -> dict[str, bytes]:
    """Returns whole copies of those of the shared certificates and keys that another control plane has."""
    copies: dict[str, bytes] = {}
    for other in cluster.record.control_plane_members:
        machine, lacking = cluster.machine(other.name), [path for path in paths if path not in copies]
        if lacking and other.name != node.name:
            found = attempt(partial(files.read_all, machine, lacking, cluster.deadline)) or {}
            copies.update({path: one.content for path, one in found.items() if not state_of(one.content, is_whole_pem)})
    return copies
