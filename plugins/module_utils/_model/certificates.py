"""Reads the dates and names of certificates with the standard library alone, and says when they are due for renewal."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from ipaddress import ip_address
from typing import Any

from .._core.errors import Problem, warning
from .._core.times import format_time

_PEM = re.compile(r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----")
_EMBEDDED = re.compile(r"client-certificate-data:\s*\"?([A-Za-z0-9+/=]+)")
# Tags and values of DER.
_SEQUENCE, _UTC_TIME, _EXTENSIONS, _DNS_NAME, _ADDRESS = 0x30, 0x17, 0xA3, 0x82, 0x87
_LONG_FORM = 0x80
_ALT_NAMES_OID = bytes.fromhex("551d11")
_FIRST_YEAR_OF_UTC_TIME = b"50"
_DAY = 24 * 3600
_NOTICE_SECONDS = 30 * _DAY


@dataclass(frozen=True)
class Certificate:
    """The dates of one certificate on a node. `is_ca` is true for a CA."""

    name: str
    # In seconds since the epoch.
    begins: float
    expires: float
    is_ca: bool = False
    # Its holder replaces it by itself, at the latest after nine tenths of its life.
    rotates: bool = False

    def is_due(self, now: float) -> bool:
        """Returns whether it should be renewed: in its last 30 days, or in the last part of a shorter life."""
        last_part = (self.expires - self.begins) / (10 if self.rotates else 3)
        return self.expires - now < min(_NOTICE_SECONDS, last_part)


def der(pem: str | None) -> bytes:
    """Returns the first certificate of a PEM text in DER form, or nothing if the text holds none."""
    found = _PEM.search(pem or "")
    try:
        return base64.b64decode(found[1]) if found else b""
    except ValueError:
        return b""


def parse_certificate(
    name: str, text: str, *, is_ca: bool = False, rotates: bool = False, written: float = 0
) -> Certificate | None:
    """Returns the first certificate of a PEM file, or a kubeconfig's client certificate, or None if there is none.

    kubeadm and k3s date a leaf back to its CA, so only the time when its file was `written` tells its life.
    """
    embedded = _EMBEDDED.search(text)
    try:
        fields = _fields(der(base64.b64decode(embedded[1]).decode() if embedded else text))
        # The validity follows the signature's algorithm and the issuer.
        validity = [content for tag, content in fields if tag == _SEQUENCE][2]
        begins, expires = (_seconds(tag, content) for tag, content in _elements(validity))
        return Certificate(name, written if begins < written < expires else begins, expires, is_ca, rotates)
    except (LookupError, ValueError):
        return None


def alternative_names(certificate: bytes) -> list[str]:
    """Returns the DNS names and addresses that a certificate in DER form is for, or none if it is damaged."""
    try:
        fields = dict(_fields(certificate))
        for _tag, extension in _elements(_first(fields[_EXTENSIONS])):
            oid, *_critical, value = (content for _kind, content in _elements(extension))
            if oid == _ALT_NAMES_OID:
                names = (name for name in _elements(_first(value)) if name[0] in (_DNS_NAME, _ADDRESS))
                return [name.decode().lower() if tag == _DNS_NAME else str(ip_address(name)) for tag, name in names]
    except (LookupError, ValueError):
        return []
    return []


def due_leaves(certificates: Iterable[Certificate], now: float) -> list[Certificate]:
    """Returns the certificates that should be renewed now. A CA is never among them."""
    return [certificate for certificate in certificates if not certificate.is_ca and certificate.is_due(now)]


def described(by_node: Mapping[str, Sequence[Certificate]], now: float) -> list[dict[str, Any]]:
    """Returns the certificates as results show them, the first to expire first."""
    listed = sorted((found.expires, node, found.name, found.is_ca) for node in by_node for found in by_node[node])
    return [
        {
            "node": node,
            "name": name,
            "authority": is_ca,
            "expires": format_time(end),
            "days_left": int((end - now) // _DAY),
        }
        for end, node, name, is_ca in listed
    ]


def problems(by_node: Mapping[str, Sequence[Certificate]], now: float, remedy: str) -> Iterator[Problem]:
    """Yields a problem for each node with certificates that are due, which `remedy` renews, and for each CA that is."""
    for node, certificates in by_node.items():
        due = due_leaves(certificates, now)
        expired = [certificate for certificate in due if certificate.expires <= now]
        if due:
            names = ", ".join(certificate.name for certificate in expired or due)
            first = format_time(min(certificate.expires for certificate in due))
            message = f"Certificates of {node} {'expired' if expired else 'expire'} at {first} ({names})."
            yield (Problem if expired else warning)(
                "certificate_expired" if expired else "certificate_expiring", message, remedy, node
            )
    ending = {c.name: c for found in by_node.values() for c in found if c.is_ca and c.is_due(now)}
    for name, ca in ending.items():
        over = ca.expires <= now
        yield (Problem if over else warning)(
            "authority_expired" if over else "authority_expiring",
            f"The certificate authority {name} {'expired' if over else 'expires'} at {format_time(ca.expires)}.",
            "Authorities are not renewed here: rotate it as the distribution documents, or create a new cluster.",
        )


def _seconds(tag: int, time: bytes) -> float:
    """Returns a DER time in seconds since the epoch. Up to 2049 it is a UTCTime, whose year has two digits."""
    if tag == _UTC_TIME:
        time = (b"19" if time >= _FIRST_YEAR_OF_UTC_TIME else b"20") + time
    return datetime.strptime(time.decode(), "%Y%m%d%H%M%S%z").timestamp()


def _fields(certificate: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the tag and the content of each field in the signed part of a certificate."""
    return _elements(_first(_first(certificate)))


def _first(data: bytes) -> bytes:
    return list(_elements(data))[0][1]  # noqa: RUF015 - nothing there must be an IndexError


def _elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    """Yields the tag and the content of each DER element in the data."""
    while data:
        tag, length, start = data[0], data[1], 2
        if length >= _LONG_FORM:
            start += length - _LONG_FORM
            length = int.from_bytes(data[2:start], "big")
        yield tag, data[start : start + length]
        data = data[start + length :]
