"""Typed values from the JSON that hosts send and that the tasks of a run leave for each other."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from enum import Enum
from functools import cache
from types import NoneType
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

T = TypeVar("T")


def decode(kind: type[T], data: Any) -> T:
    return cast("T", _decode(kind, data))


def _decode(kind: Any, data: Any) -> Any:
    origin, arguments = get_origin(kind), get_args(kind)
    if data is None or kind is Any:
        return data
    if NoneType in arguments:
        return _decode(next(argument for argument in arguments if argument is not NoneType), data)
    if origin in (tuple, list):
        return origin(_decode(arguments[0], item) for item in data)
    if origin in (Mapping, dict):
        return {key: _decode(arguments[1], value) for key, value in data.items()}
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return kind(**{name: _decode(_hints(kind)[name], value) for name, value in data.items()})
    return kind(data) if isinstance(kind, type) and issubclass(kind, Enum) else data


_hints = cache(get_type_hints)
