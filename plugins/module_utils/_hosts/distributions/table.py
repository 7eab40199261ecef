"""The distributions that run on hosts, by name."""

from __future__ import annotations

from ..system.systemd import UNITS
from .base import HostDistribution
from .k3s.layout import UNIT_NAMES
from .microk8s import layout

# The files that show each distribution to be installed, so that a run for another one can notice it.
TRACES = {"k3s": tuple(f"{UNITS}/{unit}" for unit in UNIT_NAMES.values()), layout.NAME: (layout.DATA,)}


def host_distribution(name: str) -> type[HostDistribution]:
    """Returns the distribution's class. Only that one is imported, since a host compiles its imports in every task."""
    if name == layout.NAME:
        from .microk8s.host.distribution import MicroK8s

        return MicroK8s
    from .k3s.host.distribution import K3s

    return K3s
