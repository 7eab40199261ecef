"""The one place that lists the distributions."""

from __future__ import annotations

from .base import Distribution
from .kind.distribution import Kind

DISTRIBUTIONS: dict[str, Distribution] = {distribution.traits.name: distribution for distribution in (Kind(),)}
DEFAULT = DISTRIBUTIONS["kind"]
