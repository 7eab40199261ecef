"""Whether a cluster's pod range has a part for every node."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from ipaddress import ip_network

from .._core.errors import Problem

_DEFAULT_MASKS = {4: 24, 6: 64}
# The controller manager keeps a bit for each part of an IPv6 range, and does not start with more than 2 ** 16.
_MOST_IPV6_BITS = 16


@dataclass(frozen=True)
class PodRanges:
    """A cluster's pod ranges, and the settings that divide them among its nodes."""

    # The name by which users set the ranges, and its value: one range, or one of each family after a comma.
    setting: str
    ranges: str
    # The controller manager's arguments, without their dashes.
    arguments: Mapping[str, str]
    # False with a network plugin of the user's, which may hand out addresses by itself.
    needed_by_network: bool = True


def problems(pods: PodRanges, nodes: int) -> Iterator[Problem]:
    """Yields a problem for each range that the controller manager cannot divide among that many nodes."""
    if pods.arguments.get("allocate-node-cidrs", "true").lower() == "false":
        return
    for text in pods.ranges.split(","):
        try:
            whole = ip_network(text.strip(), strict=False)
        except ValueError:
            yield Problem("pod_range", f"{pods.setting} has {text!r}, which is not a range.", "Correct it.")
            continue
        argument = f"node-cidr-mask-size-ipv{whole.version}"
        if "node-cidr-mask-size" in pods.arguments and argument not in pods.arguments:
            argument = "node-cidr-mask-size"
        given = pods.arguments.get(argument, "0")
        if not re.fullmatch(r"[0-9]{1,3}", given) or int(given) > whole.max_prefixlen:
            message = f"The controller manager's {argument} is {given!r}, which is not the length of a mask."
            yield Problem("pod_range", message, f"Give a number up to {whole.max_prefixlen}.")
            continue
        mask = int(given) or _DEFAULT_MASKS[whole.version]
        bits = mask - whole.prefixlen
        room, needed = 2**bits if bits >= 0 else 0, nodes if pods.needed_by_network else 1
        if ":" in text and bits > _MOST_IPV6_BITS:
            message = f"{pods.setting} {whole} is too large for the controller manager to divide into /{mask} ranges."
            yield Problem("pod_range", message, f"Use a /{mask - _MOST_IPV6_BITS} or a smaller range.")
        elif room < needed:
            yield Problem(
                "pod_range",
                f"Each node takes a /{mask} of {pods.setting} {whole}, which so has room for {room} node(s), "
                f"and the cluster would have {nodes}.",
                f"{'Use fewer nodes, or create' if room else 'Create'} the cluster with a "
                f"/{max(0, mask - (needed - 1).bit_length())} or a larger range, "
                f"or with a higher {argument} for the controller manager.",
                found=room,
                needed=needed,
            )
