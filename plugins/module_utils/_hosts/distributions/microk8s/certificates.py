"""What certificates say, read with the standard library alone."""

from __future__ import annotations

import socket
import ssl
from collections.abc import Iterator
from ipaddress import ip_address

from ...._core.deadline import Deadline

_ALT_NAMES_OID = bytes.fromhex("551d11")
_EXTENSIONS, _DNS_NAME, _ADDRESS = 0xA3, 0x82, 0x87
_LONG_FORM = 0x80
_HANDSHAKE_SECONDS = 3


def alternative_names(certificate: bytes) -> list[str]:
    try:
        fields = dict(_elements(_first(_first(certificate))))
        for _tag, extension in _elements(_first(fields[_EXTENSIONS])):
            oid, *_critical, value = (content for _kind, content in _elements(extension))
            if oid == _ALT_NAMES_OID:
                names = (name for name in _elements(_first(value)) if name[0] in (_DNS_NAME, _ADDRESS))
                return [name.decode().lower() if tag == _DNS_NAME else str(ip_address(name)) for tag, name in names]
    except (LookupError, ValueError):
        return []
    return []


def served_by(address: str, port: int, deadline: Deadline, pair: tuple[str, str] | None = None) -> bytes:
    """The certificate that answers there, for the caller to compare; empty if none does. `pair` is the client's."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    seconds = max(0.1, deadline.within(_HANDSHAKE_SECONDS).remaining)
    try:
        if pair:
            context.load_cert_chain(*pair)
        with socket.create_connection((address, port), seconds) as plain, context.wrap_socket(plain) as secured:
            return secured.getpeercert(binary_form=True) or b""
    except OSError:
        return b""


def _first(data: bytes) -> bytes:
    return list(_elements(data))[0][1]  # noqa: RUF015 - nothing there must be an IndexError


def _elements(data: bytes) -> Iterator[tuple[int, bytes]]:
    while data:
        tag, length, start = data[0], data[1], 2
        if length >= _LONG_FORM:
            start += length - _LONG_FORM
            length = int.from_bytes(data[2:start], "big")
        yield tag, data[start : start + length]
        data = data[start + length :]
