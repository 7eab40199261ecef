"""What a host stores about itself: its record, the progress of a restore or an upgrade, and a recovery's losses."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from enum import Enum

from ..._core.codec import Data
from ..._core.errors import refusal
from ..._model.node import Phase, Role

FORMAT = 1


@dataclass(frozen=True)
class HostRecord:
    """What a host stores about itself in host.json. The names of the fields are that file's keys."""

    cluster: str
    distribution: str
    role: Role
    phase: Phase
    settings: Data = field(default_factory=dict, repr=False)
    # Whether these settings are unverified: the node has yet to be seen working with them.
    unproven: bool = False

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, indent=1)


def parse_host_record(text: str) -> HostRecord | None:
    """Parses host.json.

    For a damaged one it returns None, and the host is then taken over like one that another tool installed.
    """
    try:
        data = json.loads(text)
        found = data.pop("format")
        if found > FORMAT:
            message = f"This host's record has format {found}, and this release reads up to format {FORMAT}."
            raise refusal("record_format", message, "Upgrade evenkeel.kube.")
        return HostRecord(**{**data, "role": Role(data["role"]), "phase": Phase(data["phase"])})
    except (ValueError, KeyError, TypeError, AttributeError):
        return None


@dataclass(frozen=True)
class WorkingSettings:
    """working-settings.json: what a node last worked with, for as long as its record's settings are unverified."""

    # In the form that the distribution's `reconfigure` takes.
    settings: Data = field(repr=False)
    # The names of the settings that have been changed since.
    changes: tuple[str, ...] = ()

    @property
    def kept(self) -> Data:
        """The part that the record held."""
        return dict(self.settings["kept"])


class Stage(str, Enum):
    """How far a restore has got on a host."""

    STOPPED = "stopped"
    # Its own data is aside, and on the first control plane the archive's is in its place.
    REPLACED = "replaced"
    WORKING = "working"
    DONE = "done"


@dataclass(frozen=True)
class RestoreProgress:
    """The progress of the last restore on a host. The names of the fields are the keys of restore.json."""

    cluster: str
    # The archive's id, and where the controller had it.
    archive: str
    path: str
    # The same on all hosts of one restore, and higher for a later one.
    attempt: int
    # A node forgets it with its data.
    address: str
    # Whether it is the first control plane, which loads the archive.
    founder: bool = False
    # Whether its credentials are of no use in the restored cluster.
    rekey: bool = False
    stage: Stage = Stage.STOPPED
    # The paths of the archive's volumes that held files here before the restored pods could write any.
    paths_with_data: tuple[str, ...] | None = None
    # The volumes whose files a restore of this archive did not find, as messages name them, until the user accepts it.
    volumes_without_data: tuple[str, ...] = ()


@dataclass(frozen=True)
class UpgradeProgress:
    """upgrade.json, which a host has from when an upgrade is staged until its node is back in service."""

    version: str = ""
    begun: bool = False


@dataclass(frozen=True)
class GivenUp:
    """An entry of given-up.json: a member that the datastore was rebuilt without."""

    id: int
    address: str
