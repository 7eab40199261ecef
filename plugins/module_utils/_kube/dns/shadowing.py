"""Which of a Corefile's `rewrite` and `template` rules keep a query from reaching a host record."""

from __future__ import annotations

import re
from collections.abc import Iterable

from .corefile import Directive, within

_MODES = ("stop", "continue")
_MATCH_TYPES = ("exact", "prefix", "suffix", "substring", "regex")


def rewriting_rule(name: str, directives: Iterable[Directive]) -> Directive | None:
    """Returns the rule that changes the name. CoreDNS rewrites before any template, whatever the order of the lines."""
    for directive in directives:
        words = [*directive.words[1:], *(word for option in directive.options for word in option)]
        mode = words.pop(0).lower() if words and words[0].lower() in _MODES else "stop"
        if directive.name != "rewrite" or words[:1] != ["name"]:
            continue
        kind = words.pop(1).lower() if words[3:] and words[1].lower() in _MATCH_TYPES else "exact"
        if words[2:] and _matches(kind, words[1], f"{name}."):
            if words[1].rstrip(".") != words[2].rstrip("."):
                return directive
            # A rule that rewrites a name to itself exempts it from the later ones.
            if mode == "stop":
                return None
    return None


def answering_template(name: str, directives: Iterable[Directive]) -> Directive | None:
    """Returns the first template that ends an address query for the name, with an answer or with SERVFAIL."""
    for directive in directives:
        if directive.name != "template" or not directive.words[2:]:
            continue
        query_class, query_type, *zones = directive.words[1:]
        if query_class in ("IN", "ANY") and query_type in ("A", "AAAA", "ANY") and _covers(zones, name):
            patterns = [word for option in directive.options if option[0] == "match" for word in option[1:]]
            passes = any(option[0] == "fallthrough" and _covers(option[1:], name) for option in directive.options)
            if not passes or any(_matches("regex", pattern, f"{name}.") for pattern in patterns or [""]):
                return directive
    return None


def _covers(zones: Iterable[str], name: str) -> bool:
    return any(within(name, zone.lower().rstrip(".")) for zone in list(zones) or ["."])


def _matches(kind: str, pattern: str, query: str) -> bool:
    if kind == "regex":
        try:
            # Python misreads Go's named character classes. The spare CoreDNS finds what is missed here.
            return "[:" not in pattern and re.search(pattern, query) is not None
        except re.error:
            return False
    text = pattern.lower().removesuffix(".") + "."
    tests = {"prefix": query.startswith(text), "suffix": query.endswith(text), "substring": text in query}
    return tests.get(kind, query == text)
