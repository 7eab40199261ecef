"""k3s's settings: from the k3s_config option or a command line, and into a node's config file."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from ipaddress import IPv6Network
from types import MappingProxyType
from typing import Any

from .._core.errors import KubeError
from .._core.names import is_range
from .._core.options import as_text
from .._core.yaml_values import as_yaml
from .._model.labels import LabelsAndTaints
from .._model.node import Role
from .._model.pod_ranges import PodRanges
from .._model.settings import Settings, merged_settings

Values = dict[str, Any]

# With the values that k3s gives them.
RANGES = {"cluster-cidr": "10.42.0.0/16", "service-cidr": "10.43.0.0/16"}
# Servers must agree on most of these, so they cannot change one at a time. The rest shape a node's first start.
FIXED = {
    **RANGES,
    "cluster-domain": "cluster.local",
    "egress-selector-mode": "agent",
    "flannel-backend": "vxlan",
    "snapshotter": "overlayfs",
    **dict.fromkeys(("disable-cloud-controller", "disable-helm-controller", "disable-network-policy"), "false"),
    **dict.fromkeys(("embedded-registry", "flannel-external-ip", "flannel-ipv6-masq", "secrets-encryption"), "false"),
    "supervisor-metrics": "false",
    **dict.fromkeys(("agent-token", "cluster-dns", "node-label", "node-taint", "secrets-encryption-provider", "token")),
}
# The servers' switches that an agent fetches from them at its start.
READ_BY_AGENTS = ("disable-network-policy", "embedded-registry")
# Servers must agree on these too. But k3s compares them only as one joins, so they can change on one after the other.
ROLLING = (*READ_BY_AGENTS, "disable: servicelb")
_SECTIONS = {"all": tuple(Role), "servers": (Role.CONTROL_PLANE,), "agents": (Role.WORKER,)}
REPEATABLE = re.compile(r".*-arg|airgap-extra-registry|disable|node-label|node-taint|tls-san")
# The settings that users may not give, as patterns of keys, each with the reason. Each runtime adds its own.
ALWAYS_RESERVED = {
    "cluster-init|cluster-reset.*|server|(agent-)?token-file": "the collection joins nodes itself",
    "disable-(agent|apiserver|etcd)": "every server is a Node, an API server and an etcd member",
}
_RESERVED = MappingProxyType(
    {
        **ALWAYS_RESERVED,
        "datastore-.*": "the collection joins nodes itself",
        "node-name|with-node-id|node-ip|advertise-(address|port)": "the module names nodes and pins their addresses",
        "bind-address|(https-listen|supervisor|apiserver)-port": "use api_address and api_port",
        "config|data-dir|write-kubeconfig|rootless": "the module relies on k3s's default",
    }
)
# An agent stops at a key that it does not know, so of the settings for all nodes it gets only these.
_FOR_AGENTS = re.compile(
    r"debug|v|vmodule|log|alsologtostderr|node-(label|taint|external-ip|(in|ex)ternal-dns)|image-.*|selinux|docker"
    r"|lb-server-port|protect-kernel-defaults|container-runtime-endpoint|pause-image|snapshotter|private-registry"
    r"|airgap-extra-registry|resolv-conf|flannel-(iface|conf|cni-conf)|kubelet-arg|kube-proxy-arg|prefer-bundled-bin"
    r"|vpn-auth(-file)?|default-runtime|nonroot-devices|enable-pprof|disable-(default-registry-endpoint|apiserver-lb)"
    r"|data-dir|node-name|bind-address"
)
_FOR_SERVERS = re.compile(
    r"(cluster|service|etcd|kube|flannel|tls|secrets|agent|write|egress|helm|servicelb|system|embedded|supervisor)-.*"
    r"|datastore-.*|disable(-.*)?|default-local-storage-path|token"
)
_SECRET = re.compile("token|secret-key|access-key|vpn-auth$")
_SHORT_FLAGS = {"c": "config", "d": "data-dir", "i": "node-ip", "o": "write-kubeconfig", "s": "server", "t": "token"}
FEATURE_GATES = "feature-gates="


def parse(config: Mapping[Any, Any], reserved: Mapping[str, str] = _RESERVED, *, dual_stack: bool = False) -> Settings:
    """Checks k3s_config, and returns the settings of each role. Keys at the top count as those of `all`."""
    sections = {name: config.get(name) or {} for name in _SECTIONS}
    for name, section in sections.items():
        if not isinstance(section, Mapping):
            raise KubeError(f"k3s_config.{name} must be a mapping of settings.")
    top = {key: value for key, value in config.items() if key not in _SECTIONS}
    settings: dict[str, Values] = {role.value: {} for role in Role}
    for name, section in (("all", top), *sections.items()):
        for typed, value in section.items():
            key = _checked_key(typed, name, reserved)
            for role in _SECTIONS[name]:
                if role is Role.CONTROL_PLANE or name == "agents" or _FOR_AGENTS.fullmatch(key):
                    settings[role.value] = merged_settings(
                        settings[role.value], {key: _value(key, value, dual_stack=dual_stack)}
                    )
    return {role: values for role, values in settings.items() if values}


def parse_flags(words: Sequence[str]) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns each flag's long name and value, and the words that belong to no flag."""
    flags, strays, pending = [], [], list(words)
    while pending:
        word = pending.pop(0)
        key, equals, value = word.lstrip("-").partition("=")
        if not word.startswith("-"):
            strays.append(word)
            continue
        if not equals:
            # The value of a flag such as --kubelet-arg may itself start with dashes.
            value = pending.pop(0) if pending and (key.endswith("-arg") or pending[0][:1] != "-") else "true"
        flags.append((_SHORT_FLAGS.get(key, key), value))
    return flags, strays


def from_command(words: Sequence[str]) -> Values:
    """Returns the settings that the flags after `server` or `agent` give."""
    values: Values = {}
    for key, value in parse_flags(words)[0]:
        values = merged_settings(values, {key: _value(key, value)})
    return values


def runs_coredns(values: Mapping[str, Any]) -> bool:
    return "coredns" not in values.get("disable", ())


def why_reserved(key: str, reserved: Mapping[str, str] = _RESERVED) -> str | None:
    return next((reason for keys, reason in reserved.items() if re.fullmatch(keys, key)), None)


def secrets_in(*settings: Settings) -> list[str]:
    entries = [entry for by_role in settings for values in by_role.values() for entry in values.items()]
    return [str(value) for key, value in entries if _SECRET.search(key)]


def pod_ranges(values: Mapping[str, Any]) -> PodRanges:
    """Returns the pod range of a server's settings, with what decides how it is divided."""
    given = (*values.get("kube-controller-arg", ()), *values.get("kube-controller-manager-arg", ()))
    arguments = {name: value for name, _equals, value in (text.lstrip("-").partition("=") for text in given)}
    ranges = values.get("cluster-cidr", RANGES["cluster-cidr"])
    return PodRanges("cluster-cidr", ranges, arguments, values.get("flannel-backend") != "none")


def config_file(values: Mapping[str, object]) -> bytes:
    """Returns the content of a file for k3s's config.yaml.d."""
    # JSON values are YAML, and no YAML reader takes a quoted text for a boolean or a number.
    # Without its '+', a list would replace that of the node's own config.yaml.
    lines = [f"{key}{'+' if isinstance(value, list) else ''}: {as_yaml(value)}\n" for key, value in values.items()]
    return "".join(lines or ["{}\n"]).encode()


def taint_flags(labels_and_taints: LabelsAndTaints, given: Sequence[str] = ()) -> list[str]:
    """Returns the values of node-taint, without those `given` already: the API refuses one key and effect twice."""
    taken = {re.sub(r"=[^:]*", "", flag) for flag in given}
    taints = labels_and_taints.registration_taints
    return [key.replace(":", f"={value}:" if value else ":") for key, value in taints.items() if key not in taken]


def merge_feature_gates(arguments: Sequence[str]) -> list[str]:
    """Joins all feature-gates arguments into one, since some k3s releases pass on only the last."""
    lists = [argument for argument in arguments if argument.lstrip("-").startswith(FEATURE_GATES)]
    gates = dict(gate.strip().partition("=")[::2] for text in lists for gate in text.partition("=")[2].split(","))
    merged = [FEATURE_GATES + ",".join(f"{name}={value}" for name, value in gates.items() if name)] if lists else []
    return [*(argument for argument in arguments if argument not in lists), *merged]


def _checked_key(typed: object, section: str, reserved: Mapping[str, str]) -> str:
    key = str(typed).strip().lstrip("-").removesuffix("+").replace("_", "-").lower()
    if not re.fullmatch(r"[a-z][a-z0-9-]*", key):
        start = re.split(r"[\s=:]", str(typed).strip())[0]
        raise KubeError(f"The k3s_config key {start!r} is not valid: write a flag's name, then its value after ': '.")
    reason = why_reserved(key, reserved)
    if reason:
        raise KubeError(f"k3s_config cannot set {key}: {reason}.")
    if section == "agents" and _FOR_SERVERS.fullmatch(key) and not _FOR_AGENTS.fullmatch(key):
        raise KubeError(f"k3s_config.agents cannot set {key}, which is a setting of servers.")
    return key


def _ranges(key: str, text: str) -> str:
    """Returns an IPv4 range, or that and an IPv6 one, without the spaces that k3s would stop at."""
    first, *others = (part.strip() for part in text.split(","))
    if not is_range(first) or others[1:] or not all(map(_is_ipv6_range, others)):
        raise KubeError(
            f"k3s's setting {key} must be an IPv4 range such as {RANGES[key]}, which an IPv6 range may follow."
        )
    return ",".join((first, *others))


def _is_ipv6_range(text: str) -> bool:
    try:
        IPv6Network(text)
    except ValueError:
        return False
    return "/" in text and "%" not in text


def _value(key: str, value: object, *, dual_stack: bool = False) -> str | list[str]:
    """Returns a setting as text, or as a list of texts if its flag can be repeated. k3s turns each into a flag."""
    items = value if isinstance(value, list) else [value]
    if any(item is None or isinstance(item, (Mapping, list)) for item in items):
        raise KubeError(
            f"The k3s_config key {key} needs a value or a list of values; the sections are {', '.join(_SECTIONS)}."
        )
    if key.endswith("-mode") and isinstance(value, int):
        raise KubeError(
            f"The value of k3s_config's {key} must be text, since YAML reads 0644 as 420: put it in quotes."
        )
    texts = [as_text(item, f"k3s_config's {key}") for item in items]
    if key in RANGES and dual_stack:
        return _ranges(key, ",".join(texts))
    if key in RANGES and not all(is_range(part) for text in texts for part in text.split(",")):
        raise KubeError(f"k3s's setting {key} must be an IPv4 range such as {RANGES[key]}.")
    if key == "disable":
        return [part.strip() for text in texts for part in text.split(",")]
    return texts if REPEATABLE.fullmatch(key) or (isinstance(value, list) and key not in FIXED) else ",".join(texts)
