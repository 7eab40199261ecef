"""What is printed when a run fails: one text for the cluster, and one short line for each host."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

_WORD = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_MOST_NAMED = 5


@dataclass(frozen=True)
class Ending:
    """How the task that ends a host's run fails."""

    unreachable: bool
    summary: str
    # The same for all hosts of a cluster, so that Ansible prints it once. An unreachable host has none.
    reason: str = ""


def endings(
    summary: str, messages: Mapping[str, Sequence[str]], unreachable: Collection[str], names: Collection[str]
) -> dict[str, Ending]:
    """Returns the ending of each host that has messages. `names` are those of the cluster's hosts and Nodes."""
    said = dict.fromkeys(text for host, own in messages.items() if host not in unreachable for text in own)
    result = dict.fromkeys(messages, Ending(False, summary, "\n".join(merged(said, names))))
    for host in (host for host in messages if host in unreachable):
        new = [text for text in messages[host] if text not in said]
        said.update(dict.fromkeys(new))
        result[host] = Ending(True, "\n".join(merged(new, names)) or summary)
    return result


def merged(messages: Iterable[str], names: Collection[str]) -> list[str]:
    """Returns the messages, with those that differ only in the one host that they name made into one."""
    alike: dict[tuple[str, ...], dict[str, str]] = {}
    for text in messages:
        named = {word for word in _WORD.findall(text) if word in names}
        name = named.pop() if len(named) == 1 else ""
        rest = re.split(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) if name else [text]
        alike.setdefault(tuple(rest), {}).setdefault(name, text)
    return [_for_all(texts) for texts in alike.values()]


def _for_all(texts: Mapping[str, str]) -> str:
    first, *others = texts
    more = f" and {len(others) - _MOST_NAMED} more" if others[_MOST_NAMED:] else ""
    return f"{texts[first]} The same holds for {', '.join(others[:_MOST_NAMED])}{more}." if others else texts[first]
