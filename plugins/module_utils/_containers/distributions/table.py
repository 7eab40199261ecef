"""The one place that lists the distributions."""

from __future__ import annotations

from .base import Distribution
from .k3s.distribution import K3s
from .kind.distribution import Kind

DEFAULT = Kind()
# The one that takes settings of its own, through an option of the module cluster.
CONFIGURABLE = K3s()
DISTRIBUTIONS: dict[str, Distribution] = {each.capabilities.name: each for each in (DEFAULT, CONFIGURABLE)}
