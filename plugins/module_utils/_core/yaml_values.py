"""Writing values into YAML files without a YAML library, which a host may not have."""

from __future__ import annotations

import json
import re

# JSON takes these as they are. YAML rejects them, or reads them as line breaks.
_NOT_FOR_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


def as_yaml(value: object, indent: int | None = None) -> str:
    """Returns the value as JSON that a YAML parser reads as the same value."""
    text = json.dumps(value, indent=indent, ensure_ascii=False, default=str)
    return _NOT_FOR_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
