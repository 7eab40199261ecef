"""Reading and writing the timestamps of engines and of Kubernetes."""

from __future__ import annotations

import re
from datetime import datetime, timezone


def parse_time(text: str) -> float:
    """Returns an RFC 3339 time in seconds since the epoch. Fractions are dropped, as Kubernetes mostly does."""
    return datetime.fromisoformat(re.sub(r"\.[0-9]+", "", text).replace("Z", "+00:00")).timestamp()


def format_time(seconds: float) -> str:
    """Returns seconds since the epoch as an RFC 3339 time in UTC."""
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
