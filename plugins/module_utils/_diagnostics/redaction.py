"""Keeping secrets out of an archive: by their known values, by the names that they go under, and by their shapes."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

from .._core.secrets import HIDDEN, scrubbed

_WORDS = (
    r"token|passw(?:or)?d|passphrase|secret|credentials?|auth(?:orization)?|cookie|datastore[-_]endpoint"
    r"|(?:api|access|secret|private|client|certificate|encryption|join)[-_.]?key|(?:key|certificate)-data"
)
# Each of those has one of these, which are far quicker to look for.
_STEMS = ("token", "pass", "secret", "credential", "auth", "cookie", "datastore", "key", "-data")
_SECRET_NAME = re.compile(rf"(?i)(?:{_WORDS}|[-_.](?:pass|pwd|key))$")
# As in a log, a flag, YAML, TOML or JSON, and in JSON that is quoted inside any of them.
_ASSIGNMENT = re.compile(
    rf"""(?i)((?:{_WORDS})\\*["']?[ \t]*[:=][ \t]*\[?(?:\\*["'])?(?:(?:basic|bearer) +)?)"""
    r"""(?!(?:true|false|null|nil)\b)((?<=")[^"\n]+(?<!\\)|(?<=')[^'\n]+|[^\s"'\\{\[,][^\s"]*(?<!\\))"""
)
_FLAG = re.compile(rf"""(?i)(--(?<![\w-]--)[\w-]{{0,60}}(?:{_WORDS})(?: +|\\*", ?\\*"))([^\s"\\-][^\s"\\]*)""")
# The kubelet prints the whole of a container that fails to start.
_GO_VALUE = re.compile(
    r"((?:EnvVar|HTTPHeader)\{Name:[^,\s]{0,253},Value:)(?!,).{1,16000}?(?=,ValueFrom:|,\},|$)", re.MULTILINE
)
_LOGIN = re.compile(r"://[^/\s:@]+:([^/\s]+)@")
_SHAPES = (
    re.compile(r"(?s)-----BEGIN [A-Z ]*PRIVATE KEY-----.{0,16000}?(?:-----END [A-Z ]*-----|\Z)"),
    # PEM in base64, as in a kubeconfig; a JSON web token; a bootstrap token, which an event's name resembles.
    re.compile(r"LS0tLS1CRUdJTi[A-Za-z0-9+/=]+"),
    re.compile(r"eyJ[\w-]{8,400}\.[\w-]{8,}\.[\w-]*"),
    re.compile(r"\.(?<=\b[a-z0-9]{6}\.)(?!1[0-9a-f]{15})(?=[a-z]{0,15}[0-9])[a-z0-9]{16}(?![\w.-])"),
    re.compile(r"(?<=Bearer )[\w.~+/=-]{16,}"),
    # A line of a key whose beginning was cut off. Digests have no capitals.
    re.compile(r"(?m)(?:^| )(?=[a-z0-9+/]{0,63}[A-Z])[A-Za-z0-9+/]{64}$"),
)
# Their values are hidden where they are set, but hiding them everywhere would only hide paths and addresses.
_PLAIN_VARIABLES = re.compile(
    r"(?i)path|home|hostname|term|container|no_proxy|kubeconfig|cri_config_file|k3s_(url|kubeconfig_output)"
    r"|(kind_experimental|k3d_fix|haproxy|nginx|envoy|registry|otel)_.*"
)
_VALUE_LISTS = ("env", "httpHeaders")
# They repeat the object, or the node's environment, as one text.
_COPIES = re.compile(r"last-applied|/node-env$|/original$")
_WORD = re.compile(r"[A-Za-z0-9]+")
_SHORTEST_LINE = 20


def secrets_in_text(text: str) -> Iterator[str]:
    """Yields the secrets in a file of settings: passwords in URLs, and the values of keys such as `token`."""
    for login in _LOGIN.findall(text):
        yield from (login, unquote(login))
    for _name, value in (*_ASSIGNMENT.findall(text), *_FLAG.findall(text)):
        if not re.fullmatch(r"/[\w./-]+\.\w+", value):
            # It may be the last of a list or a mapping on one line.
            yield from (*_forms(value), *_forms(value.rstrip(",;}]")))


def secrets_in_tokens(text: str) -> Iterator[str]:
    """Yields the secrets in a file that has a token at the start of each line."""
    for token in re.findall(r"(?m)^[^\s,|]+", text):
        yield from _forms(token)


def secrets_in_value(text: str) -> Iterator[str]:
    """Yields the texts to mask for a Secret's value, which may be a whole file that a log shows line by line."""
    lines = text.strip().splitlines()
    yield from (line.strip() for line in lines if len(lines) == 1 or len(line.strip()) >= _SHORTEST_LINE)
    yield from secrets_in_text(text)


def secrets_in_data(data: object, name: str = "") -> Iterator[str]:
    """Yields the secrets in JSON data, such as a record, a container or a pod. `name` is the data's key."""
    if isinstance(data, Mapping):
        named = str(data.get("name", ""))
        for key, value in data.items():
            yield from secrets_in_data(value, named if key == "value" else str(key))
    elif isinstance(data, (list, tuple)):
        for before, item in zip(("", *data), data):
            yield from secrets_in_data(item, before if _is_secret_flag(before) else name)
    elif isinstance(data, str):
        yield from _forms(data) if _SECRET_NAME.search(name) else secrets_in_text(data)


def secrets_in_env(env: Mapping[str, str]) -> Iterator[str]:
    """Yields the values of environment variables, except those that are known to hold paths or addresses."""
    yield from (value for name, value in env.items() if not _PLAIN_VARIABLES.fullmatch(name))
    yield from secrets_in_data(env)


def _forms(secret: str) -> Iterator[str]:
    """Yields a secret, and the password at the end of a long k3s token or a base64 login, which is also used alone."""
    yield secret
    if secret.startswith("K10"):
        yield secret.rpartition(":")[2]
    with suppress(ValueError):
        yield base64.b64decode(secret, validate=True).decode().partition(":")[2]


def _is_secret_flag(word: object) -> bool:
    return isinstance(word, str) and word.startswith("-") and "=" not in word and bool(_SECRET_NAME.search(word))


class Redactor:
    """Masks secrets in text and in JSON data."""

    def __init__(self, secrets: Iterable[str], names: Iterable[str] = ()) -> None:
        """A secret that is part of one of the `names` stays visible, or the archive could not be understood."""
        public = " ".join(names)
        self._secrets = {
            secret: max(_WORD.findall(secret), key=len, default="") for secret in set(secrets) if secret not in public
        }

    def text(self, text: str) -> str:
        return _hidden(text, self._within(text))

    def data(self, data: Any) -> Any:
        secrets, known = self._within("\n".join(_texts(data))), dict[str, str]()

        def hide(value: Any, name: str) -> Any:
            if isinstance(value, Mapping):
                return {key: hide(_without_values(key, inner), str(key)) for key, inner in value.items()}
            if isinstance(value, (list, tuple)):
                return [hide(item, b if _is_secret_flag(b) else name) for b, item in zip(("", *value), value)]
            if not isinstance(value, str) or value in ("", "true", "false"):
                return value
            if _SECRET_NAME.search(name) or _COPIES.search(name):
                return HIDDEN
            # Pods are much alike.
            return known.get(value) or known.setdefault(value, _hidden(value, secrets))

        return hide(data, "")

    def _within(self, text: str) -> list[str]:
        """Returns the secrets that occur in the text. There can be thousands, so its distinct words are tried first."""
        words = " ".join(set(_WORD.findall(text)))
        return [secret for secret, word in self._secrets.items() if word in words and secret in text]


def _hidden(text: str, secrets: Iterable[str]) -> str:
    text = scrubbed(_SHAPES[0].sub(HIDDEN, text), secrets)
    text = _GO_VALUE.sub(rf"\1{HIDDEN}", text)
    for shape in _SHAPES[1:]:
        text = shape.sub(HIDDEN, text)
    return "\n".join(map(_without_named, text.split("\n")))


def _without_named(line: str) -> str:
    lowered = line.lower()
    if not any(stem in lowered for stem in _STEMS):
        return line
    return _FLAG.sub(rf"\1{HIDDEN}", _ASSIGNMENT.sub(rf"\1{HIDDEN}", line))


def _without_values(key: str, value: Any) -> Any:
    """Masks the values of an environment or of HTTP headers, as a record, a pod or a container spells them."""
    if key == "env" and isinstance(value, Mapping):
        return dict.fromkeys(value, HIDDEN)
    if key in _VALUE_LISTS and isinstance(value, list):
        return [{**entry, "value": HIDDEN} if "value" in entry else entry for entry in value]
    if key == "Env" and isinstance(value, list):
        return [f"{entry.partition('=')[0]}={HIDDEN}" for entry in value]
    return value


def _texts(data: object) -> Iterator[str]:
    if isinstance(data, str):
        yield data
    elif isinstance(data, (Mapping, list, tuple)):
        for item in data.values() if isinstance(data, Mapping) else data:
            yield from _texts(item)
