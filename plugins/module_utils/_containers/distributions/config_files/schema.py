"""Checking a document against the fields that its format has.

A schema is str, int or bool; object for anything; [SCHEMA] for a list; {str: SCHEMA} for a mapping with any keys; or a
dict of fields. A field that is null counts as left out.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from difflib import get_close_matches
from typing import Any

from ...._core.errors import KubeError, Problem, RefusalError
from ...._core.options import as_text

_BOOLEANS = {**dict.fromkeys(("true", "yes", "on", "y"), True), **dict.fromkeys(("false", "no", "off", "n"), False)}
_MOST_NAMED = 20


def validated(document: object, schema: Any, path: str = "") -> Any:
    """Returns the document with each value in its field's type, or refuses it with every field that does not fit.

    No message quotes a value, which may be secret.
    """
    problems: list[Problem] = []
    found = _validated(document, schema, path, problems)
    if problems:
        raise RefusalError(*problems[:_MOST_NAMED])
    return found


@contextmanager
def naming(field: str) -> Iterator[None]:
    """Turns a plain error in the block into the problem bad_config, with the name of the field."""
    try:
        yield
    except KubeError as error:
        if error.problems:
            raise
        raise RefusalError(Problem("bad_config", f"In the config's {field}: {error}", "Correct it.")) from error


def needed(entry: Mapping[str, Any], key: str) -> Any:
    """Returns the value of a required key."""
    if entry.get(key) in (None, "", []):
        raise KubeError(f"{key} is missing.")
    return entry[key]


def _validated(value: object, schema: Any, path: str, problems: list[Problem]) -> Any:
    if isinstance(schema, dict) and isinstance(value, Mapping):
        return _mapping(value, schema, path, problems)
    if isinstance(schema, list) and isinstance(value, list):
        # A bare dash is an entry with every default.
        items: list[object] = [{} if item is None and isinstance(schema[0], dict) else item for item in value]
        return [_validated(item, schema[0], f"{path}[{index}]", problems) for index, item in enumerate(items)]
    return value if schema is object else _scalar(value, schema, path, problems)


def _scalar(value: object, schema: Any, path: str, problems: list[Problem]) -> str | int | None:
    text = as_text(value, path) if isinstance(value, (str, int)) else None
    if text is not None and schema is str:
        return text
    if text is not None and schema is int and re.fullmatch(r"[-+]?[0-9]{1,19}", text.strip()):
        return int(text)
    if text is not None and schema is bool and text.strip().lower() in _BOOLEANS:
        return _BOOLEANS[text.strip().lower()]
    words = {dict: "a mapping", list: "a list", str: "text", int: "a whole number", bool: "true or false"}
    expected = words[schema if isinstance(schema, type) else type(schema)]
    remedy = "Put it in quotes." if schema is str and isinstance(value, float) else "Correct it."
    problems.append(Problem("bad_config", f"The config's {path} must be {expected}.", remedy))
    return None


def _mapping(value: Mapping[Any, Any], schema: dict[Any, Any], path: str, problems: list[Problem]) -> dict[str, Any]:
    found = {}
    for key, item in value.items():
        # What follows may be a value that lost its field, and may be secret.
        inner = f"{path}{'.' if path else ''}{re.split(r'[=]', str(key))[0]}"
        if str in schema:
            found[str(key)] = _validated("" if item is None else item, schema[str], inner, problems)
        elif key not in schema and len(problems) < _MOST_NAMED:
            close = get_close_matches(str(key), schema, 1)
            remedy = f"Is it {close[0]}?" if close else f"The fields there are {', '.join(schema)}."
            problems.append(Problem("unknown_field", f"The config has the unknown field {inner}.", remedy))
        elif key in schema and item is not None:
            found[key] = _validated(item, schema[key], inner, problems)
    return found
