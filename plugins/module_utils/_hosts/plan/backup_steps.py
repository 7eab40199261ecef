"""The kinds of step that back up and restore a cluster on hosts. `steps.py` has the other kinds."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ..._core.codec import Data
from ..._model.actions import Action
from ..._model.labels import LabelsAndTaints
from ..._model.snapshots import Origin
from ..._model.volumes import Volume
from ..model.record import RestoreProgress
from ..model.step import StepArgs

# The archive's name among the files of Unpack.
ARCHIVE = "snapshot"


@dataclass(frozen=True)
class SoughtVolumes:
    """The volumes whose data a restore expects on the hosts."""

    volumes: tuple[Volume, ...]
    # Whether the list is the archive's, as opposed to that of the restored cluster.
    archived: bool
    # Those that an earlier restore of the archive found empty.
    missed: tuple[str, ...]


@dataclass(frozen=True)
class FindVolumes(StepArgs):
    action = Action.FIND_VOLUMES
    paths: Sequence[str]
    # None in a backup.
    sought: SoughtVolumes | None


@dataclass(frozen=True)
class SaveSnapshot(StepArgs):
    action = Action.SNAPSHOT
    # On the controller.
    path: str
    origin: Origin
    volumes: tuple[Volume, ...]
    # How many earlier archives stay; None for all.
    keep: int | None


@dataclass(frozen=True)
class FetchSnapshot(StepArgs):
    """Asks a control plane for its token and for the snapshots that its distribution took, and fetches one."""

    action = Action.FETCH_SNAPSHOT
    # Its name or its file:// location. Empty if the controller has the file already.
    name: str


@dataclass(frozen=True)
class CheckSpace(StepArgs):
    action = Action.CHECK_SPACE
    needed: int


@dataclass(frozen=True)
class Unpack(StepArgs):
    action = Action.UNPACK
    # On the controller.
    path: str
    sha256: str

    def files(self) -> Data:
        return {ARCHIVE: {"path": self.path, "sha256": self.sha256}}


@dataclass(frozen=True)
class Halt(StepArgs):
    """Stops a node for a restore, and notes the restore on its host."""

    action = Action.HALT
    progress: RestoreProgress
    # Those of the archive's volumes.
    paths: Sequence[str]


@dataclass(frozen=True)
class Restore(StepArgs):
    """Loads the archive on the first control plane."""

    action = Action.RESTORE
    # The address of each node that stays, by name.
    nodes: Mapping[str, str]
    # Whether more control planes will come.
    others_follow: bool


@dataclass(frozen=True)
class Rejoin(StepArgs):
    action = Action.REJOIN
    labels_and_taints: LabelsAndTaints
    needs_token: bool
    # The addresses of the control planes that have the restored data.
    servers: tuple[str, ...]
    # From CreateJoinToken, filled in by the controller.
    join_token: Data = field(default_factory=dict, repr=False)

    def secrets(self) -> list[str]:
        return [self.join_token.get("token", "")]


@dataclass(frozen=True)
class FinishRestore(StepArgs):
    action = Action.FINISH_RESTORE
    nodes: Sequence[str]
    # Whether the user accepts volumes without their data.
    accepted: bool
    # From FindVolumes on all the nodes, filled in by the controller.
    volumes_without_data: tuple[str, ...] = ()
