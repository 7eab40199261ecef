"""The k3s settings that a cluster must share with a snapshot, in containers and on hosts."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .settings import FIXED, RANGES

_STORED_OBJECTS_DEPEND_ON = (*RANGES, "cluster-domain", "cluster-dns", "flannel-backend", "secrets-encryption")


def settings_to_match(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns them as an archive's manifest stores them. `values` are a server's settings."""
    return {key: str(values.get(key, FIXED[key]) or "its default") for key in _STORED_OBJECTS_DEPEND_ON}
