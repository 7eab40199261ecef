"""Converts dataclasses to and from JSON, for the messages between the controller and hosts and between tasks."""

from __future__ import annotations

import dataclasses
import json
import re
import sys
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")
# A JSON object whose keys only its producer and its consumer know.
Data = Mapping[str, Any]

_CLASS_KEY = "class"
_VARIANTS: dict[str, type] = {}
_OTHER_UNION_MEMBERS = re.compile(r" \| \w+")


class Variant:
    """Marks a base class whose subclasses a field can hold. The JSON names the subclass, which must be imported."""

    def __init_subclass__(cls) -> None:
        _VARIANTS[cls.__name__] = cls


def _as_object(value: Any) -> dict[str, Any]:
    """Returns a dataclass's fields. Unlike `asdict`, it copies nothing."""
    fields: dict[str, Any] = vars(value)
    names = _field_names(value.__class__)
    if len(fields) != len(names):
        # It also holds the values of cached properties.
        fields = {name: fields[name] for name in names}
    return {**fields, _CLASS_KEY: value.__class__.__name__} if isinstance(value, Variant) else fields


encode = json.JSONEncoder(default=_as_object, check_circular=False).encode


def decode(kind: type[T], data: Any) -> T:
    """Builds a value of this type from parsed JSON."""
    reader = _reader(cast("Any", kind))
    return cast("T", reader(data) if reader and data is not None else data)


@cache
def _field_names(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _field_types(kind: Any) -> dict[str, Any]:
    """Returns the type of each field. Of a union it takes the first, since Python 3.9 cannot evaluate `X | None`."""
    texts = {field.name: _OTHER_UNION_MEMBERS.sub("", str(field.type)) for field in dataclasses.fields(kind)}
    names: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        names.update(vars(sys.modules[base.__module__]))
    return get_type_hints(SimpleNamespace(__annotations__=texts), names)


@cache
def _reader(kind: Any) -> Callable[[Any], Any] | None:
    """Returns the function that builds this type, or None if the JSON value will do.

    A type is examined only once, since a fleet has thousands of its values.
    """
    origin, arguments = get_origin(kind), get_args(kind)
    if origin in (tuple, list):
        item = _reader(arguments[0])
        return (lambda data: origin([one if one is None else item(one) for one in data])) if item else origin
    if origin in (Mapping, dict):
        entry = _reader(arguments[1])
        return (lambda data: {key: one if one is None else entry(one) for key, one in data.items()}) if entry else None
    if origin or not isinstance(kind, type):
        return None
    if issubclass(kind, Variant):
        return _read_variant
    if issubclass(kind, Enum):
        return kind
    return _dataclass_reader(kind) if dataclasses.is_dataclass(kind) else None


@cache
def _dataclass_reader(kind: Any) -> Callable[[Any], Any]:
    parts = [(name, read) for name, hint in _field_types(kind).items() if (read := _reader(hint))]
    return lambda data: kind(**data | {name: read(data[name]) for name, read in parts if data.get(name) is not None})


def _read_variant(data: Mapping[str, Any]) -> Any:
    fields = dict(data)
    return _dataclass_reader(_VARIANTS[fields.pop(_CLASS_KEY)])(fields)
