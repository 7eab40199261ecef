"""Which record answers a name, and where an alias leads.

A record's name is exact or a wildcard, such as `*.apps.test`. Its value is some addresses, or one host name. A record
with a host name is an alias.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from ..._core.errors import refusal

Records = Mapping[str, tuple[str, ...]]

_MOST_ALIASES_IN_A_ROW = 8


def is_wildcard(name: str) -> bool:
    return name.startswith("*.")


def zone_of(name: str) -> str:
    return name.removeprefix("*.")


def query_for(name: str) -> str:
    """Returns a name that the record of this name answers."""
    return f"evenkeel-check.{zone_of(name)}" if is_wildcard(name) else name


def looks_like_address(text: str) -> bool:
    """Whether the text is meant as an address. No host name has a colon, or ends in a number."""
    return ":" in text or text.rpartition(".")[2].isdigit()


def target_of(value: Sequence[str]) -> str | None:
    """Returns the host name in an alias's value, or None for addresses."""
    return value[0] if value and not looks_like_address(value[0]) else None


def matching(name: str, records: Records) -> list[str]:
    """Returns the names of the records that match a name. The first answers: the exact one, or the longest wildcard."""
    labels = name.split(".")
    candidates = (name, *(".".join(("*", *labels[start:])) for start in range(1, len(labels))))
    return [candidate for candidate in dict.fromkeys(candidates) if candidate in records]


def value_for(name: str, records: Records) -> tuple[str, ...] | None:
    """Returns the value of the record that answers a name."""
    return next((records[found] for found in matching(name, records)), None)


def followed(name: str, records: Records) -> tuple[str, ...]:
    """Follows a record's aliases to addresses, or to a host name that no record answers.

    It refuses a loop, which CoreDNS would follow until it crashes.
    """
    value, path = records[name], [name]
    while (target := target_of(value)) and (further := value_for(target, records)) is not None:
        repeats = target in path
        path.append(target)
        if repeats or len(path) > _MOST_ALIASES_IN_A_ROW:
            fault = "in a loop" if repeats else f"through more than {_MOST_ALIASES_IN_A_ROW} records"
            message = f"{name} leads {fault}: {' -> '.join(path)}."
            raise refusal("alias_loop", message, f"Give {target} a record with an address.")
        value = further
    return value
