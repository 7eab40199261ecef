"""Asking one DNS server for names, over TCP."""

from __future__ import annotations

import socket
import struct
from collections.abc import Callable, Sequence
from contextlib import closing
from ipaddress import ip_address
from typing import Any, NamedTuple

from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import KubeError
from ..remote_api import RemoteKube
from .corefile import DNS_PORT


class Server(NamedTuple):
    """A DNS server's address and port, and its pod's name unless it is a Service."""

    address: str
    pod: str = ""
    port: int = DNS_PORT


# Given a server and names, the addresses that it answers for each, and for an alias also its target.
Lookup = Callable[[Server, Sequence[str], Deadline], dict[str, set[str]]]

_TYPES = (1, 28)
_CNAME = 5
# CoreDNS closes a connection after 128 queries.
_NAMES_PER_CONNECTION = 60
_HEADER = struct.Struct("!6H")
_RECORD = struct.Struct("!HHIH")
_POINTER = 0xC0


def lookup_over(exchange: Callable[[bytes, int], bytes], names: Sequence[str]) -> dict[str, set[str]]:
    """Returns the IPv4 and IPv6 addresses of each name, and for an alias also the host name that it stands for.

    `exchange` must send queries down one TCP connection and return that many replies, each after its length.
    """
    found: dict[str, set[str]] = {name: set() for name in names}
    for start in range(0, len(names), _NAMES_PER_CONNECTION):
        questions = [(name, kind) for name in names[start : start + _NAMES_PER_CONNECTION] for kind in _TYPES]
        queries = b"".join(_query(number, *question) for number, question in enumerate(questions))
        replies = _messages(exchange(queries, len(questions)))
        if len(replies) < len(questions):
            raise NotYetError("CoreDNS did not answer")
        for reply in replies:
            found[questions[_HEADER.unpack_from(reply)[0]][0]].update(_values(reply))
    return found


def converse(connection: socket.socket, queries: bytes, count: int) -> bytes:
    """Sends the queries, and returns what arrives until there are `count` replies or the connection closes."""
    connection.sendall(queries)
    received = b""
    while len(_messages(received)) < count and (data := connection.recv(65536)):
        received += data
    return received


def port_forward_lookup(kube: RemoteKube) -> Lookup:
    """Returns a lookup that reaches a CoreDNS pod through the API's port forwarding."""
    from kubernetes import client, stream

    def lookup(server: Server, names: Sequence[str], deadline: Deadline) -> dict[str, set[str]]:
        def exchange(queries: bytes, count: int) -> bytes:
            # A client of its own, since forwarding replaces a method of the client that it is given.
            api = client.CoreV1Api(client.ApiClient(kube.client.configuration))
            forward: Any = stream.portforward(
                api.connect_get_namespaced_pod_portforward, server.pod, "kube-system", ports=str(server.port)
            )
            with closing(forward.socket(server.port)) as connection:
                return converse(connection, queries, count)

        try:
            return deadline.call(lambda: lookup_over(exchange, names), f"CoreDNS in {server.pod}")
        except (client.ApiException, OSError) as error:
            if "403" in str(getattr(error, "reason", "")):
                raise KubeError("The names cannot be checked: allow pods/portforward, or set wait: false.") from error
            raise NotYetError(f"{server.pod} cannot be reached: {error}") from error

    return lookup


def _query(number: int, name: str, kind: int) -> bytes:
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    message = _HEADER.pack(number, 0x0100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    return struct.pack("!H", len(message)) + message


def _messages(data: bytes) -> list[bytes]:
    messages, at = [], 0
    while at + 2 <= len(data) and at + 2 + (size := int.from_bytes(data[at : at + 2], "big")) <= len(data):
        messages.append(data[at + 2 : at + 2 + size])
        at += 2 + size
    return messages


def _values(reply: bytes) -> set[str]:
    _number, _flags, questions, answers, _authorities, _extras = _HEADER.unpack_from(reply)
    at, found = _HEADER.size, set()
    for _question in range(questions):
        at = _after_name(reply, at) + 4
    for index in range(answers):
        at = _after_name(reply, at)
        kind, _class, _ttl, size = _RECORD.unpack_from(reply, at)
        at += _RECORD.size + size
        if kind in _TYPES:
            found.add(str(ip_address(reply[at - size : at])))
        elif kind == _CNAME and not index:
            found.add(_name_at(reply, at - size))
    return found


def _name_at(message: bytes, at: int) -> str:
    labels = []
    # A pointer leads to an earlier name, so no name has more parts than the message has bytes.
    for _part in message:
        if message[at] >= _POINTER:
            at = int.from_bytes((message[at] - _POINTER, message[at + 1]), "big")
        elif message[at]:
            labels.append(message[at + 1 : at + 1 + message[at]].decode(errors="replace"))
            at += message[at] + 1
        else:
            break
    return ".".join(labels).lower()


def _after_name(message: bytes, at: int) -> int:
    while 0 < message[at] < _POINTER:
        at += message[at] + 1
    return at + (2 if message[at] else 1)
