"""Labels, taints and cordons on a Node, and which of them are ours to remove."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from .._core.errors import KubeError
from .._core.names import is_dns_name
from .._core.options import as_text, check_keys

_WORD = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?")
_EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")
CONTROL_PLANE_LABEL = "node-role.kubernetes.io/control-plane"
CONTROL_PLANE_TAINT = f"{CONTROL_PLANE_LABEL}:NoSchedule"
# A new Node gets its own, which differ if its machine or its role does.
_SYSTEM_LABEL = re.compile(
    r"(beta\.)?kubernetes\.io/(arch|hostname|instance-type|os)"
    r"|node\.kubernetes\.io/(instance-type|microk8s-.*)|node-role\.kubernetes\.io/(control-plane|etcd|master)"
)
_SYSTEM_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/")


@dataclass(frozen=True)
class LabelsAndTaints:
    """A Node's labels, taints and cordon, and which of them we set.

    Taints are keyed by KEY:EFFECT, which is what makes one unique. The field names are keys in the stored records.
    """

    labels: Mapping[str, str] = field(default_factory=dict)
    taints: Mapping[str, str] = field(default_factory=dict)
    our_labels: tuple[str, ...] = ()
    our_taints: tuple[str, ...] = ()
    cordoned: bool = False
    our_cordon: bool = False
    # For a node that joins again: what others had set on its old Node. It gets them back, and they stay theirs.
    other_labels: Mapping[str, str] = field(default_factory=dict)
    other_taints: Mapping[str, str] = field(default_factory=dict)

    @property
    def registration_taints(self) -> dict[str, str]:
        """The taints that a joining node registers with, so that no pod gets there before them."""
        return {**self.other_taints, **self.taints}

    def with_ours(self, labels: Mapping[str, str] | None, taints: Mapping[str, str] | None) -> LabelsAndTaints:
        """Returns these with our labels and taints replaced by the given ones. None leaves that kind as it is."""
        new_labels, our_labels = _reconcile(self.labels, self.our_labels, labels)
        new_taints, our_taints = _reconcile(self.taints, self.our_taints, taints)
        return replace(self, labels=new_labels, our_labels=our_labels, taints=new_taints, our_taints=our_taints)

    def kept_for_rejoin(self) -> LabelsAndTaints:
        """Returns what the Node must get back when it joins again: all that Kubernetes does not set."""
        labels = {key: value for key, value in self.labels.items() if not _SYSTEM_LABEL.fullmatch(key)}
        taints = {key: value for key, value in self.taints.items() if not key.startswith(_SYSTEM_TAINTS)}
        return LabelsAndTaints(
            labels={key: value for key, value in self.labels.items() if key in self.our_labels},
            taints={key: value for key, value in self.taints.items() if key in self.our_taints},
            cordoned=self.cordoned and not self.our_cordon,
            other_labels={key: value for key, value in labels.items() if key not in self.our_labels},
            other_taints={key: value for key, value in taints.items() if key not in self.our_taints},
        )

    def overridden(self, labels: Mapping[str, str] | None, taints: Mapping[str, str] | None) -> LabelsAndTaints:
        """Returns what a joining node is to get, with our labels and taints replaced by those that are given."""
        return replace(
            self, labels=self.labels if labels is None else labels, taints=self.taints if taints is None else taints
        )

    def with_others_of(self, earlier: LabelsAndTaints) -> LabelsAndTaints:
        """Adds the labels, taints and cordon that others had set, from what is `kept_for_rejoin` of an earlier Node."""
        return replace(
            self,
            cordoned=self.cordoned or earlier.cordoned,
            other_labels={**self.other_labels, **earlier.other_labels},
            other_taints={**self.other_taints, **earlier.other_taints},
        )

    def after_joining(self, given: LabelsAndTaints) -> LabelsAndTaints:
        """Returns what a Node that has just registered has, once it has what it was to be `given`."""
        claimed = replace(
            self,
            labels={**self.labels, **given.other_labels},
            taints={**self.taints, **given.other_taints},
            # They may have come with it when it registered.
            our_taints=tuple(given.taints),
            cordoned=given.cordoned,
        )
        return claimed.with_ours(given.labels, given.taints)


def _reconcile(
    current: Mapping[str, str], ours: tuple[str, ...], desired: Mapping[str, str] | None
) -> tuple[Mapping[str, str], tuple[str, ...]]:
    """Returns the labels or taints with ours replaced by the desired ones, and the keys that are then ours."""
    if desired is None:
        return current, ours
    kept = {key: value for key, value in current.items() if key not in ours}
    # An entry that somebody else already set to the desired value stays theirs.
    return {**kept, **desired}, tuple(sorted(key for key, value in desired.items() if kept.get(key) != value))


def parse_labels(labels: Mapping[object, object]) -> dict[str, str]:
    return {_key(key, "label"): _value(value, f"label {key}") for key, value in labels.items()}


def parse_taints(entries: Iterable[object]) -> dict[str, str]:
    """Parses taints given as KEY[=VALUE]:EFFECT or as mappings, and returns their values by KEY:EFFECT."""
    taints: dict[str, str] = {}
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
        name, text = f"{_key(key, 'taint')}:{effect}", _value(value, f"taint {key}")
        if taints.setdefault(name, text) != text:
            raise KubeError(f"The taint {name} is given twice, with different values.")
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
