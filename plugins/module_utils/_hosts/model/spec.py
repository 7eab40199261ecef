"""The spec of a host, as parsed from its variables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._core.codec import Data


@dataclass(frozen=True)
class HostSpec:
    """What a host's variables ask for. None, or a setting that is left out, keeps what the host has."""

    settings: Data = field(default_factory=dict, repr=False)
    # Where the software comes from. The controller adds the "files" of a "folder", in the form of a package's.
    source: Data = field(default_factory=dict, repr=False)
    address: str | None = None
    # The name by which Ansible reaches the host.
    contact: str = ""
    labels: Mapping[str, str] | None = None
    taints: Mapping[str, str] | None = None
    # Each with its arguments, or None to disable it.
    addons: Mapping[str, tuple[str, ...] | None] | None = field(default=None, repr=False)
    preflight: bool = True
    manage_firewall: bool = True
    # Files that its settings name, which the host is asked about.
    host_paths: tuple[str, ...] = ()
