"""The settings and the state of the keepalived that gives a control plane its part in the virtual address."""

from __future__ import annotations

from dataclasses import dataclass

# Its key in a spec's settings and in a record's. An empty value means that the cluster is to have none.
VIRTUAL_ADDRESS = "virtual_address"
KEEPALIVED_UNIT_FILE = "/etc/systemd/system/evenkeel-keepalived.service"
KEEPALIVED_CONFIG = "/etc/keepalived/evenkeel.conf"


@dataclass(frozen=True)
class KeepalivedSettings:
    address: str
    # The node's own address, its interface, and the port of its API.
    source: str
    interface: str
    api_port: int
    # The addresses of the other control planes.
    peers: tuple[str, ...]


@dataclass(frozen=True)
class Keepalived:
    """Our keepalived on a host."""

    # None if its files do not tell.
    settings: KeepalivedSettings | None
    # Whether its files are as those settings make them.
    intact: bool
    # Whether it runs, and would after a reboot.
    running: bool
    holds_address: bool
    # Why the API does not answer at the address, if this host holds that.
    api_failure: str = ""

    @property
    def address(self) -> str:
        return self.settings.address if self.settings else ""
