"""Checks on the names and addresses that users type."""

from __future__ import annotations

import ipaddress
import re
from ipaddress import IPv4Network

from .errors import KubeError

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_DNS_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*")
LONGEST_DNS_NAME = 253
LONGEST_HOSTNAME = 63


def is_dns_name(text: str) -> bool:
    return len(text) <= LONGEST_DNS_NAME and _DNS_NAME.fullmatch(text) is not None


def is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return "%" not in text


def checked_name(text: str, what: str, longest: int = LONGEST_HOSTNAME) -> str:
    """Returns the text if it can be a host name, and raises KubeError otherwise."""
    if not is_dns_name(text):
        raise KubeError(
            f"The {what} {text!r} is not valid: use lower-case letters, digits, '-' and '.', "
            "starting and ending with a letter or digit."
        )
    if len(text) > longest:
        raise KubeError(f"The {what} {text!r} has {len(text)} characters; at most {longest} fit in a host name.")
    return text


def checked_address(text: str, what: str) -> str:
    """Returns an IP address in its standard spelling, and raises KubeError for any other text."""
    if not is_address(text):
        raise KubeError(f"The {what} {text!r} is not an IP address.")
    return str(ipaddress.ip_address(text))


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def tag_of(image: str) -> str:
    """Returns the tag of an image reference, or an empty string if it has none."""
    return image.partition("@")[0].rpartition("/")[2].partition(":")[2]


def is_range(text: str) -> bool:
    """Returns whether the text is an IPv4 network in CIDR notation."""
    try:
        IPv4Network(text)
    except ValueError:
        return False
    return "/" in text
