"""The snap's channels, such as 1.33/stable and 1.33-strict/edge."""

from __future__ import annotations

import re

from ...._core.errors import KubeError
from ...model.facts import Installation

_RISK = "stable|candidate|beta|edge"


def parse_channel(text: str) -> str:
    """Returns the channel with both track and risk, as snapd shows it.

    A risk alone stays as it is, since it means the store's default track.
    """
    if re.fullmatch(_RISK, text):
        return text
    found = re.fullmatch(rf"(latest|[0-9]+\.[0-9]+(?:-[a-z]+)*)(/(?:{_RISK})(?:/[\w.-]+)?)?", text)
    if found is None:
        raise KubeError(f"microk8s_channel is {text!r}, and must be a channel such as 1.33/stable.")
    return f"{found[1]}{found[2] or '/stable'}"


def minor(version: str) -> str:
    """Returns the minor version, such as 1.33, of a version or a channel, or "" if it names none."""
    found = re.match(r"v?([0-9]+\.[0-9]+)", version)
    return found[1] if found else ""


def in_full(asked: str, tracked: str) -> str:
    """Returns the channel that snapd would take for an installed snap: a risk alone stays on the tracked track."""
    return f"{tracked.partition('/')[0] or 'latest'}/{asked}" if re.fullmatch(_RISK, asked) else asked or tracked


def follows(found: Installation, channel: str) -> bool:
    """Returns whether the installation is on this channel. One from a file only needs its minor version."""
    tracked = found.facts["channel"]
    if not tracked:
        return minor(channel) in ("", minor(found.version))
    return channel in (tracked, tracked.partition("/")[2])


def channel_like(found: Installation) -> str:
    """Returns the channel that gives a new host this member's minor version, which `latest` may have left behind."""
    tracked = str(found.facts["channel"])
    if minor(tracked) or not minor(found.version):
        return tracked
    return f"{minor(found.version)}{'-strict' if found.facts['strict'] else ''}/stable"
