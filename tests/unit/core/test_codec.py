"""Dataclasses through JSON and back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from functools import cached_property

from ansible_collections.evenkeel.kube.plugins.module_utils._core.codec import Variant, decode, encode


class Colour(str, Enum):
    RED = "red"


@dataclass(frozen=True)
class Shape(Variant):
    pass


@dataclass(frozen=True)
class Circle(Shape):
    colour: Colour | None


@dataclass(frozen=True)
class Drawing:
    main: Shape
    layers: Mapping[str, tuple[Shape, ...] | None] | None
    size: int | str | None = None

    @cached_property
    def layer_count(self):
        return len(self.layers)


def test_subclasses_enums_tuples_and_unions_come_back_as_they_went_in():
    drawing = Drawing(Circle(Colour.RED), {"back": (Circle(None), Shape()), "front": None}, "A4")
    again = decode(Drawing, json.loads(encode(drawing)))
    assert (again, again.main.colour is Colour.RED) == (drawing, True)


def test_a_cached_property_is_not_a_field():
    drawing = Drawing(Shape(), {})
    assert drawing.layer_count == 0
    assert list(json.loads(encode(drawing))) == ["main", "layers", "size"]
