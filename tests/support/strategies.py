"""What the property tests feed to parsers."""

from __future__ import annotations

from copy import deepcopy

from hypothesis import settings
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError

# Each means something to a shell, Jinja, YAML, TOML, systemd, a Corefile, or a parser of ours.
SYNTAX = (
    *"\"'`\\{}[]<>|&;#$%*?!~@=,:/.-_ \t\r\n\0\x1b\x7f\x85\xa0\u2028\ufeff\uffffé²٣\u212a🙂",
    *("$(id)", "${A}", "{{ 6*7 }}", "{% x %}", "{$A}", "\n}\n", "\n---\n", "\na: b", "%n", "../", "a", "0", "65536"),
)
TEXT = st.lists(st.sampled_from(SYNTAX), max_size=4).map("".join) | st.text(max_size=5)
_ODD = (None, True, -1, 0, 2**70, 1.5, "", " ", "~nobody-here/a", "a" * 5000, "9" * 5000, [], {}, [None], [[]], ["a"])
VALUE = st.sampled_from(_ODD) | TEXT | st.lists(TEXT, max_size=2) | st.dictionaries(TEXT, TEXT, max_size=2)
thorough = settings(max_examples=3 * settings.default.max_examples)


@st.composite
def spoiled(draw, *texts):
    """One of the texts, with something put into it or in the place of a part."""
    text = draw(st.sampled_from(texts))
    start = draw(st.sampled_from((len(text), *range(len(text)))))
    return text[:start] + draw(TEXT) + text[start + draw(st.integers(0, 2)) :]


@st.composite
def altered(draw, document):
    """The document with one value or key, at any depth, spoiled, replaced or taken out."""
    found = deepcopy(document)
    holder, key = list(_places(found))[draw(st.sampled_from(range(len(list(_places(found))))))]
    value, way = holder[key], draw(st.sampled_from(("spoil", "spoil", "replace", "replace", "rename", "remove")))
    if way == "remove":
        del holder[key]
    elif way == "rename" and isinstance(holder, dict):
        holder[draw(spoiled(key))] = holder.pop(key)
    else:
        holder[key] = draw(spoiled(value) if way == "spoil" and isinstance(value, str) else VALUE)
    return found


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, (dict, list)):
            yield from _places(value)


def accepted(parse, *arguments, **options):
    """None if it is refused with a message. Any other error fails the test."""
    try:
        return parse(*arguments, **options)
    except KubeError:
        return None
