from __future__ import annotations

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.yaml_reader import (
    Expansion,
    decode,
    load_documents,
    text_or_null,
)

TEXT = "# é\na: [1.30, 8080:53, yes, ~]\nb: |\n  🙂\n"
MULTIPLYING = "l0: &l0 [a]\n" + "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n},' * 9}]\n" for n in range(20))


@pytest.fixture(params=["libyaml", "Python"])
def either_parser(request, monkeypatch):
    if request.param == "Python":
        monkeypatch.delattr(yaml, "CSafeLoader")


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), *(("\ufeff", e) for e in ("utf-8", "utf-16-le", "utf-16-be"))]
)
def test_every_encoding_gives_the_same(mark, encoding, newline):
    text = TEXT.replace("\n", newline)
    content = (mark + text).encode(encoding)
    assert decode(content, "It") == text
    assert load_documents(content, "It") == [{"a": [1.3, "8080:53", True, None], "b": "🙂\n"}]


def test_scalars_can_stay_as_written():
    assert load_documents(TEXT, "It", text_or_null)[0]["a"] == ["1.30", "8080:53", "yes", None]


def test_tabs_around_values_are_spaces():
    assert load_documents('a:\tb\t# c\n---\n{\n\t"d": [\n\t\t1\n\t]\n}', "It") == [{"a": "b"}, {"d": [1]}]


@pytest.mark.usefixtures("either_parser")
@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("a: b\nc: *hunter2", "at line 2: found undefined alias"),
        ("a: b\nc: !hunter2", "at line 2: could not determine a constructor"),
        ("a: b\nc: !hunter2!x y", "at line 2: found undefined tag handle"),
        ('a: b\nc: "hunter2\n\n', "in what starts at line 2"),
        ("a: !!int hunter2", "does not give a plain value"),
        ("a:\n\t- hunter2", "Line 2 has a tab"),
        ("hunter2: a\nhunter2: b", "repeats a key at line 2"),
        ("a: b\nc: hunter2é".encode("latin-1") + b"\n", "not UTF-8 text, at line 2"),
        ("a: hunter2".encode("utf-16-le"), "at line 1: it has a control character. Save it as UTF-8"),
        ("a: &a [*a]", "at line 1, an alias holds itself"),
        ("[" * 900, "nested more than 200 deep"),
        ("- &0 []\n" + "".join(f"- &{n + 1} [*{n}]\n" for n in range(250)), "nested more than 200 deep"),
        (MULTIPLYING, "expands to more than"),
        (f"- &a {'x' * 100_000}\n" + "- *a\n" * 50, "expands to more than"),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_an_error_names_the_cause_and_quotes_no_value(content, words):
    with pytest.raises(KubeError, match=words) as caught:
        load_documents(content, "It")
    assert "hunter2" not in str(caught.value)
    assert caught.value.__cause__ is None


def test_a_value_may_equal_a_key():
    assert load_documents("a: a\nb: {a: [b, b]}\n<<: {c: b}", "It") == [{"a": "a", "b": {"a": ["b", "b"]}, "c": "b"}]


@pytest.mark.usefixtures("either_parser")
def test_nesting_that_would_overflow_the_stack_is_refused():
    # Some releases of libyaml have a limit of their own.
    with pytest.raises(KubeError, match=r"nested more than|nesting depth"):
        load_documents("[" * 100_000, "It")


def test_texts_that_share_a_total_share_the_limit():
    text, total = f"[{'a,' * 60_000}]", Expansion()
    load_documents(text, "It", total=total)
    with pytest.raises(KubeError, match="expands to more than"):
        load_documents(text, "It", total=total)
