"""Labels, taints and cordons on a Node, and which of them are ours to remove."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from .errors import KubeError
from .names import is_dns_name
from .selectors import check_keys

_WORD = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
CONTROL_PLANE_TAINT = "node-role.kubernetes.io/control-plane:NoSchedule"


@dataclass(frozen=True)
class Marks:
    """Taints are keyed by KEY:EFFECT, which is what makes one unique."""

    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Mapping[str, str] = field(default_factory=dict)
    our_labels: tuple[str, ...] = ()
    our_taints: tuple[str, ...] = ()
    cordoned: bool = False
    our_cordon: bool = False

    def wanting(self, labels: Mapping[str, str] | None, taints: Mapping[str, str] | None) -> Marks:
        new_labels, our_labels = _reconcile(self.labels, self.our_labels, labels)
        new_taints, our_taints = _reconcile(self.taints, self.our_taints, taints)
        return replace(self, labels=new_labels, our_labels=our_labels, taints=new_taints, our_taints=our_taints)

    def lasting(self) -> Marks:
        """What a rebuilt node should get back: what we set, and a deliberate cordon."""
        return Marks(
            labels={key: value for key, value in self.labels.items() if key in self.our_labels},
            taints={key: value for key, value in self.taints.items() if key in self.our_taints},
            cordoned=self.cordoned and not self.our_cordon,
        )


def _reconcile(
    current: Mapping[str, str], ours: tuple[str, ...], wanted: Mapping[str, str] | None
) -> tuple[Mapping[str, str], tuple[str, ...]]:
    if wanted is None:
        return current, ours
    kept = {key: value for key, value in current.items() if key not in ours}
    # A mark that somebody else already set to the wanted value stays theirs.
    return {**kept, **wanted}, tuple(sorted(key for key, value in wanted.items() if kept.get(key) != value))


def parse_labels(labels: Mapping[object, object]) -> dict[str, str]:
    return {_key(key, "label"): _value(value, f"label {key}") for key, value in labels.items()}


def parse_taints(entries: Iterable[object]) -> dict[str, str]:
    taints = {}
    for entry in entries:
        if isinstance(entry, Mapping):
            try:
                check_keys(entry, ("key", "effect"), ("value",))
            except KubeError as error:
                raise KubeError(f"The taint {entry!r} is not valid: {error}") from error
            key, value, effect = entry["key"], entry.get("value"), entry["effect"]
        else:
            pair, _colon, effect = str(entry).strip().rpartition(":")
            key, _equals, value = pair.partition("=")
        if effect not in _EFFECTS:
            raise KubeError(f"The taint {entry!r} needs the form KEY[=VALUE]:EFFECT, with {' or '.join(_EFFECTS)}.")
        taints[f"{_key(key, 'taint')}:{effect}"] = _value(value, f"taint {key}")
    return taints


def _key(key: object, what: str) -> str:
    prefix, slash, name = str(key).rpartition("/")
    if not _WORD.fullmatch(name) or (slash and not is_dns_name(prefix)):
        raise KubeError(f"The {what} key {key!r} is not valid: use [DOMAIN/]NAME, of letters, digits, '-', '_', '.'.")
    return str(key)


def _value(value: object, what: str) -> str:
    text = "" if value is None else as_text(value, what)
    if text and not _WORD.fullmatch(text):
        raise KubeError(f"The value {text!r} of {what} is not valid: use up to 63 letters, digits, '-', '_' and '.'.")
    return text


def as_text(value: object, what: str) -> str:
    """The text of a YAML scalar. A fraction is refused because YAML has already turned 1.30 into 1.3."""
    if isinstance(value, bool):
        return str(value).lower()
    if not isinstance(value, (str, int)):
        raise KubeError(f"The value of {what} must be text: put it in quotes.")
    return str(value)
