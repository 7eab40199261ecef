"""Values from a playbook, as the rest of the collection expects them."""

from __future__ import annotations

import json
from typing import Any


def plain(value: object) -> Any:
    """Returns a copy made of Python's own types. No YAML writer knows Ansible's subclasses of them."""
    return json.loads(json.dumps(value, default=str))
