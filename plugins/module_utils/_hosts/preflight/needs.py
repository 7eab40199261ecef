"""The input of preflight: what a distribution needs of its hosts, and the hosts to check."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from ..._model.node import Role
from ..model.system_facts import BRIDGE_SYSCTLS, FLOORS, KERNEL_MODULES, VRRP, Listener, Sysctl, SystemFacts

# A wider range is a pool, such as the node ports, of which no one port is needed.
_WIDEST_RANGE = 16


@dataclass(frozen=True)
class PortNeed:
    """A port, or a range up to `last`, that nodes with a role in `on` listen on and those in `sources` connect to.

    A `public` port is opened to clients outside the cluster too.
    """

    port: int
    protocol: str
    on: tuple[Role, ...]
    sources: tuple[Role, ...]
    public: bool = False
    last: int | None = None

    @property
    def numbers(self) -> range:
        """The ports that something will listen on, which are none in a wide range, and none for VRRP."""
        numbers = range(self.port, (self.last or self.port) + 1)
        return numbers if len(numbers) <= _WIDEST_RANGE and self.protocol != VRRP else range(0)


@dataclass(frozen=True)
class Needs:
    """What a distribution needs of each host. `ranges` are the networks of pods and Services."""

    modules: tuple[str, ...] = KERNEL_MODULES
    ports: tuple[PortNeed, ...] = ()
    ranges: tuple[str, ...] = ()
    # How the names of the distribution's units begin. They may hold its ports on a host that has yet to join.
    units: tuple[str, ...] = ()
    # One of DATA_FOLDERS.
    data_folder: str = "/var/lib"
    # Whether a host that is an LXC container must be privileged and unconfined.
    unconfined_lxc: bool = False

    def sysctls(self, system: SystemFacts) -> Iterator[tuple[str, int, Sysctl]]:
        """Yields the name, the lowest allowed value and the present state of each sysctl that is needed."""
        for name, floor in FLOORS.items():
            if name in system.sysctls and (name not in BRIDGE_SYSCTLS or "br_netfilter" in self.modules):
                yield name, floor, system.sysctls[name]


@dataclass(frozen=True)
class Candidate:
    """A host as preflight sees it."""

    # Its name in the inventory, and its Node's.
    host: str
    name: str
    # None for a host that only runs a container engine.
    role: Role | None
    address: str
    system: SystemFacts
    # The controller's clock before and after the facts were gathered.
    asked_at: float
    answered_at: float
    # Whether it is about to be installed or joined, and whether we may change it.
    new: bool
    managed: bool
    # Whether it is a former node that is to join again. Its services may be crashing, so their ports come and go.
    rejoining: bool = False

    @property
    def prefix(self) -> int | None:
        """The length of its subnet's prefix, or None if the address is not the host's."""
        for entry in self.system.addresses:
            address, length = entry.split("/")
            if address == self.address:
                return int(length)
        return None

    def holders(self, port: int, protocol: str) -> list[Listener]:
        """Returns the sockets that listen on this port."""
        return [one for one in self.system.listeners if one.port == port and one.protocol == protocol]
