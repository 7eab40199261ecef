"""Values from a playbook, as the rest of the collection expects them."""

from __future__ import annotations

import json
from typing import Any


def plain(value: object) -> Any:
    """Without Ansible's own kinds of text, which no YAML writer knows."""
    return json.loads(json.dumps(value, default=str))
