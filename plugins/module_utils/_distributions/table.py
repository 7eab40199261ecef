"""The one place that lists the distributions."""

from __future__ import annotations

from .base import Distribution
from .k3s.distribution import K3s
from .kind.distribution import Kind

DISTRIBUTIONS: dict[str, Distribution] = {distribution.traits.name: distribution for distribution in (Kind(), K3s())}
DEFAULT = DISTRIBUTIONS["kind"]
