"""Reading the timestamps of engines and of Kubernetes."""

from __future__ import annotations

import re
from datetime import datetime


def parse_time(text: str) -> float:
    """An RFC 3339 time, in whole seconds since the epoch, which is all that Kubernetes keeps of most times."""
    return datetime.fromisoformat(re.sub(r"\.[0-9]+", "", text).replace("Z", "+00:00")).timestamp()
