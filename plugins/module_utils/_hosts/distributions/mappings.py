"""Reading the YAML files that hosts have or are given."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from ..._core.errors import KubeError
from ..._core.packages import require

_MOST_REPEATED = 100_000


@lru_cache(maxsize=256)
def mapping(text: str, origin: str) -> dict[str, Any]:
    """Every scalar stays text, as the distributions pass it on. Callers share the result, and must not change it."""
    found = next(_documents(text, origin), {})
    if not isinstance(found, dict):
        raise KubeError(f"{origin} is not a mapping.")
    return found


def documents(text: str, origin: str) -> list[object]:
    """All that are not empty."""
    return list(_documents(text, origin))


def _documents(text: str, origin: str) -> Iterator[object]:
    require("yaml", "PyYAML")
    import yaml

    loader = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
    try:
        for document in filter(None, yaml.load_all(text, loader)):
            _check_aliases(document, origin)
            yield document
    except RecursionError:
        raise KubeError(f"{origin} is nested too deep.") from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        # Only the position: the error's own text quotes the file, which may hold a token.
        mark = getattr(error, "problem_mark", None)
        raise KubeError(f"{origin} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.") from error


def _check_aliases(document: object, origin: str) -> None:
    """They cost nothing to read, and all that they stand for to compare or write."""
    pending, seen, repeated = [document], set[int](), 0
    while pending:
        value = pending.pop()
        if isinstance(value, (dict, list)):
            repeated += len(value) if id(value) in seen else 0
            if repeated > _MOST_REPEATED:
                raise KubeError(f"{origin} repeats more than {_MOST_REPEATED} values through aliases. Use fewer.")
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
