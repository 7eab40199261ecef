"""Reads texts and nested messages from protobuf, in which etcd stores its changes and Kubernetes its objects."""

from __future__ import annotations

from collections.abc import Iterator

_NUMBER, _SIZED = 0, 2
# The bytes that the other wire types take.
_FIXED = {1: 8, 5: 4}
_MORE = 0x80


def fields(message: bytes, number: int) -> Iterator[bytes]:
    """Yields each value of a field that holds text, bytes or a message. Raises ValueError for a malformed message."""
    place = 0
    while place < len(message):
        tag, place = _number(message, place)
        found, kind = divmod(tag, 8)
        if kind == _NUMBER:
            place = _number(message, place)[1]
        elif kind == _SIZED:
            size, start = _number(message, place)
            place = start + size
            if found == number:
                yield message[start:place]
        elif kind in _FIXED:
            place += _FIXED[kind]
        else:
            raise ValueError(f"unknown wire type {kind}")


def field(message: bytes, *numbers: int) -> bytes:
    """Returns the value at a path of field numbers, which is empty if there is none."""
    for number in numbers:
        message = next(fields(message, number), b"")
    return message


def mapping(message: bytes, number: int) -> dict[str, str]:
    """Returns a field that maps texts to texts."""
    return {field(entry, 1).decode(): field(entry, 2).decode() for entry in fields(message, number)}


def stored_object(value: bytes) -> bytes:
    """Returns the message of an object as the API server stores it. It is empty for an encrypted one."""
    prefix = b"k8s\0"
    return field(value[len(prefix) :], 2) if value.startswith(prefix) else b""


def _number(message: bytes, place: int) -> tuple[int, int]:
    """Returns the number at this place, and the place after it."""
    value = 0
    for count, byte in enumerate(message[place : place + 10]):
        value |= (byte % _MORE) << (7 * count)
        if byte < _MORE:
            return value, place + count + 1
    raise ValueError("a number does not end")
