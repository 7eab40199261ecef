"""The distributions that run on hosts, by name."""

from __future__ import annotations

from .base import HostDistribution
from .k3s.distribution import K3s
from .microk8s.distribution import MicroK8s

HOST_DISTRIBUTIONS: dict[str, type[HostDistribution]] = {each.name: each for each in (K3s, MicroK8s)}
