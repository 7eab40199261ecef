from __future__ import annotations

from support.snapshot_archives import folder, path  # noqa: F401 - fixtures
