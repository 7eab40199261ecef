"""Planning the repair of damaged files, and saying what is damaged."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from ..._core.errors import Problem, RefusalError
from ..._model import policy
from ..._model.damaged_files import DamagedFile
from ..._model.health import START_REMEDY
from ..model.capabilities import Capabilities
from ..model.observed import Observed
from ..model.record import Record
from .builder import PlanBuilder


def _lost_for_good(record: Record, observed: Observed, name: str) -> list[DamagedFile]:
    """Returns the node's damaged CAs and keys that no other control plane has whole."""
    others = [node.name for node in record.control_plane_members if node.name in observed.containers]

    def is_damaged_everywhere(file: DamagedFile) -> bool:
        return all(any(one.path == file.path for one in observed.damaged_files.get(other, ())) for other in others)

    return [file for file in observed.damaged_files.get(name, ()) if file.shared and is_damaged_everywhere(file)]


def repairable(record: Record, observed: Observed) -> dict[str, list[str]]:
    """Returns the paths of the files that can be repaired, for each node that has any."""
    found = {
        name: [file.path for file in files if file not in _lost_for_good(record, observed, name)]
        for name, files in observed.damaged_files.items()
    }
    return {name: paths for name, paths in found.items() if paths}


def problems(record: Record, observed: Observed) -> Iterator[Problem]:
    for name, files in observed.damaged_files.items():
        lost = _lost_for_good(record, observed, name)
        if lost:
            yield Problem(
                "key_lost",
                f"On {name}, {_listed(lost)}. No other control plane has a copy, and a new one would not be trusted.",
                "Put it back from a backup, or restore a snapshot: run snapshot with state: restored.",
                name,
            )
        rest = [file for file in files if file not in lost]
        if rest and not observed.is_lost(name):
            yield Problem("file_damaged", f"On {name}, {_listed(rest)}.", START_REMEDY, name)
    for name in sorted(observed.damaged_records):
        yield Problem("file_damaged", f"On {name}, the copy of the cluster's record is not whole.", START_REMEDY, name)


def _listed(files: Sequence[DamagedFile]) -> str:
    return ", ".join(map(str, files))


def check_keys(record: Record, observed: Observed) -> None:
    """Refuses to wait for an API that cannot start for want of a lost file. It starts without the CAs' own keys."""
    lost = [file for name in observed.damaged_files for file in _lost_for_good(record, observed, name)]
    if observed.api is None and not all(file.path.endswith("ca.key") for file in lost):
        raise RefusalError(*(problem for problem in problems(record, observed) if problem.code == "key_lost"))


def with_restarts(record: Record, damaged: Collection[str], capabilities: Capabilities) -> Record:
    """Returns the record with the damaged members marked for a restart, if a start is what makes their files."""
    for node in record.members if capabilities.renews_at_start else ():
        if node.name in damaged:
            record = record.with_node(node.name, stale=True)
    return record


def repair_running(builder: PlanBuilder, capabilities: Capabilities) -> None:
    """Repairs the members that need no restart for it. Control planes go first, since they sign for the workers."""
    members = () if capabilities.renews_at_start else builder.record.members
    damaged = [node for node in members if node.name in builder.damaged_files]
    control_planes = [node for node in damaged if node.is_control_plane]
    observed = builder.observed
    if observed.api and policy.can_roll(observed.datastore):
        # A new manifest restarts its pod. Those that are in trouble go together, as each may be needed for quorum.
        working = [node for node in control_planes if observed.datastore.works_on(node)]
        builder.repair_files([node.name for node in control_planes if node not in working])
        for index, node in enumerate(policy.rolling_order(working, observed.view_of)):
            if index or working != control_planes:
                builder.await_datastore(one for one in control_planes if one.name not in builder.damaged_files)
            builder.repair_files([node.name])
    else:
        builder.repair_files([node.name for node in control_planes])
    builder.repair_files([node.name for node in damaged if not node.is_control_plane])
