"""Keeping a terminal's escape sequences out of messages. systemd, snap and engines colour the output that we quote."""

from __future__ import annotations

import re

# ECMA-48's control strings, control sequences and other escapes, then the control characters but tab and newline.
_ESCAPES = re.compile(
    r"\x1b[]P_^X][^\a\x1b\n]*(?:\a|\x1b\\)?|(?:\x1b\[|\x9b)[0-?]*[ -/]*[@-~]?|\x1b[ -/]*[0-~]|[\0-\b\v-\x1f\x7f-\x9f]"
)


def without_escapes(text: str) -> str:
    # A line that was drawn again and again, as a progress bar is, would otherwise run together.
    return _ESCAPES.sub("", re.sub(r"\r+\n?", "\n", text))
