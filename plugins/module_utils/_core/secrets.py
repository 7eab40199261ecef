"""Keeping secrets out of messages, which quote logs."""

from __future__ import annotations

import re
from collections.abc import Iterable

HIDDEN = "********"
SHORTEST_SECRET = 6


def scrubbed(text: str, secrets: Iterable[str]) -> str:
    """Returns the text with these secrets, k3s's tokens and the passwords in URLs masked."""
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, HIDDEN)
    text = re.sub(r"K10[0-9a-f]{64}::\S+", HIDDEN, text)
    return re.sub(r"(://[^/\s:@]+:)[^/\s]+@", rf"\1{HIDDEN}@", text)
