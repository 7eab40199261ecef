"""What a snapshot archive says of itself, and where it can be restored."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._core.errors import KubeError, Problem, RefusalError, refusal
from .._core.times import parse_time
from .snapshot_contents import Contents
from .versions import same_minor
from .volumes import Volume

# Among an archive's fixed settings, the digest of its cluster's certificate authority.
CA_DIGEST = "authority"
_MIB = 1 << 20
# The datastore's file, the data directory that is made from it, and a log that etcd allocates in advance.
_COPIES, _RESERVE = 2, 256 * _MIB


@dataclass(frozen=True)
class Origin:
    """The cluster that a snapshot was taken of, or that one is to be restored into."""

    cluster: str
    distribution: str
    # container or host
    runtime: str
    version: str
    datastore: str
    # Settings that the stored objects depend on, such as the Service range. No secrets.
    fixed: Mapping[str, str] = field(default_factory=dict)

    @property
    def kind(self) -> str:
        return f"a {self.distribution} cluster {'on hosts' if self.runtime == 'host' else 'in containers'}"

    def is_of(self, other: Origin) -> bool:
        """Returns whether both are the same cluster. One that was built anew under the name has another CA."""
        mine, theirs = ((one.cluster, one.kind, one.fixed.get(CA_DIGEST)) for one in (self, other))
        return mine == theirs


@dataclass(frozen=True)
class Retention:
    """How many earlier archives a backup leaves, and for how many seconds an archive makes a new one needless."""

    keep: int = 7
    max_age: int = 0


@dataclass(frozen=True)
class Snapshot:
    """What an archive's manifest says of the snapshot in it."""

    # The checksum of its manifest, which holds those of its files.
    id: str
    created: str
    origin: Origin
    sizes: Mapping[str, int]
    # The local volumes that had data. None if the archive does not tell.
    volumes: tuple[Volume, ...] | None = ()
    # None in format 1.
    contents: Contents | None = None

    def is_younger(self, seconds: int, now: float) -> bool:
        """Returns whether it was taken within that many seconds.

        One from the future was not: a clock that was wrong once must not put off every later backup.
        """
        return 0 <= now - parse_time(self.created) < seconds

    @property
    def unpacked_sizes(self) -> dict[str, int]:
        """The sizes of the files that a restore unpacks. It streams those of volumes and images."""
        streamed = self.contents.volume_files | self.contents.image_files if self.contents else ()
        return {name: size for name, size in self.sizes.items() if name not in streamed}

    @property
    def room_needed(self) -> int:
        """The bytes of free disk that a node needs to restore its datastore."""
        return _COPIES * sum(self.unpacked_sizes.values()) + _RESERVE

    def described(self, path: str) -> dict[str, Any]:
        """Returns the snapshot as results show it."""
        origin = self.origin
        return {
            "path": path,
            "id": self.id,
            "created": self.created,
            "cluster": origin.cluster,
            "distribution": origin.distribution,
            "version": origin.version,
            "datastore": origin.datastore,
            "size": sum(self.sizes.values()),
        }


def parse_retention(keep: object, max_age: object, prefix: str = "") -> Retention:
    """Parses `keep` and `max_age`. None means the default, and `prefix` starts the user's names for them."""
    given = {name: value for name, value in (("keep", keep), ("max_age", max_age)) if value is not None}
    for name, value in given.items():
        if not str(value).strip().isdecimal():
            unit = "seconds" if name == "max_age" else "archives"
            raise KubeError(f"{prefix}{name} must be a whole number of {unit}, 0 or more, not {value!r}.")
    return Retention(**{name: int(str(value)) for name, value in given.items()})


def check_fits(snapshot: Snapshot, target: Origin) -> None:
    """Refuses to restore into a cluster of another distribution, runtime, minor version or fixed setting."""
    origin = snapshot.origin
    if (origin.distribution, origin.runtime) != (target.distribution, target.runtime):
        message = f"The archive is of {origin.kind}, and {target.cluster} is {target.kind}."
        raise refusal("foreign_archive", message, f"Restore it into {origin.kind}.")
    remedy = "Restore it into a new cluster that has the archive's {}."
    problems = [
        Problem(
            "archive_mismatch",
            f"The archive has {name} {origin.fixed[name]}, and {target.cluster} has {value}.",
            remedy.format(name),
            found=value,
            needed=origin.fixed[name],
        )
        for name, value in target.fixed.items()
        if origin.fixed.get(name, value) != value
    ]
    if origin.version and target.version and not same_minor(origin.version, target.version):
        message = f"The archive is of Kubernetes {origin.version}, and {target.cluster} runs {target.version}."
        remedy = remedy.format("minor version")
        problems.append(Problem("archive_mismatch", message, remedy, found=target.version, needed=origin.version))
    if problems:
        raise RefusalError(*problems)


def check_room(place: str, free: int, needed: int, node: str | None = None) -> None:
    if free < needed:
        message = f"{place} has {free // _MIB} MiB free, and {-(-needed // _MIB)} MiB are needed."
        raise RefusalError(Problem("no_space", message, "Free some space there.", node, found=free, needed=needed))
