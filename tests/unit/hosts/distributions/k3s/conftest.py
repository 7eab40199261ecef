from __future__ import annotations

from support.k3s_hosts import staged  # noqa: F401 - fixtures
