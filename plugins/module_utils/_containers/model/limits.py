"""How large a cluster in containers may be."""

from __future__ import annotations

from ..._model.node import Role

MOST_NODES = {Role.CONTROL_PLANE: 9, Role.WORKER: 400}
MOST_PORTS = 500
MOST_MOUNTS = 10_000
