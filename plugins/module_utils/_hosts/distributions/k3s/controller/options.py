"""Checks the variables of the role k3s, and turns them into a host's spec."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from ....._core.codec import Data
from ....._core.errors import KubeError
from ....._core.names import checked_name
from ....._core.options import as_text
from ....._core.ports import HIGHEST_PORT
from ....._k3s import settings as k3s_settings
from ....._k3s.datastore_endpoint import ENDPOINT, TLS_FILES, parse_endpoint
from ....._k3s.releases import CHANNELS_URL, RELEASES_URL, VERSION
from ....._k3s.settings import Values
from ....._model.node import Role
from ....model.spec import HostSpec
from ...controller.yaml_text import as_yaml_documents, check_manifest
from ..host.installed import PLAIN_PATH, token_digest
from . import registries

RESERVED = {
    **k3s_settings.ALWAYS_RESERVED,
    "node-ip": "use evenkeel_node_ip",
    "config|rootless|with-node-id|(supervisor|apiserver)-port": "the role relies on k3s's default",
}
_CHOICES = {
    "flannel-backend": ("vxlan", "host-gw", "wireguard-native", "none"),
    "egress-selector-mode": ("agent", "cluster", "pod", "disabled"),
}
_FILE_SETTINGS = ("flannel-conf", "flannel-cni-conf", "vpn-auth-file", *TLS_FILES)
# What reading the variables found out. It steers this run's plan, and is never stored.
_FOR_THE_PLANNER = (
    "endpoint_is_another_server",
    "ipv6_address",
    "login_user",
    "needs_external_datastore",
    "only_if_adopted",
    "registries_variable",
    "registry_files",
    "skip_selinux_rpm",
    "token_variable",
    "user_kubectl",
)
_SOURCES = {"releases_url": RELEASES_URL, "channels_url": CHANNELS_URL}


def read_registry_files(options: Data, find_file: Callable[[str], str]) -> Data:
    """Adds the option registry_files: what the controller has at the paths that the registries name."""
    if "registries" not in options:
        return options
    variable = options.get("registries_variable", "k3s_registries")
    text = registries.as_text(options["registries"], variable)
    registries.check(text, variable)
    return {**options, "registries": text, "registry_files": registries.read_named_files(text, variable, find_file)}


def parse_options(options: Data, role: Role, common: HostSpec) -> HostSpec:
    if options.get("state", "started") != "started":
        raise KubeError("On hosts, k3s_state can only be started. To take k3s off them, run evenkeel.kube.reset.")
    settings, source = dict(common.settings), _source(options)
    settings.update({key: options[key] for key in ("registries", "env", "extra_manifests") if key in options})
    if "config" in options:
        settings["config"] = config = config_for(options["config"], role)
        token = config.pop("token", "")
        if token and token_digest(source.setdefault("token", token)) != token_digest(token):
            raise KubeError("k3s_token and the token in k3s_config disagree. Set only one of them.")
        if "node-name" in config:
            settings["name"] = checked_name(config["node-name"], "node-name")
    if "manifests" in options and role is Role.CONTROL_PLANE:
        settings["manifests"] = dict(_manifest(str(name), body) for name, body in options["manifests"].items())
        if len(settings["manifests"]) < len(options["manifests"]):
            raise KubeError("Two names in k3s_manifests differ only in their ending. Rename one.")
    paths = (*options.get("registry_files", ()), *named_files(settings.get("config", {})).values())
    return replace(
        common,
        settings=settings,
        source={**common.source, **source},
        manage_firewall=options.get("manage_firewall", True),
        host_paths=tuple(path for path in paths if path.startswith("/")),
    )


def config_for(config: Data, role: Role) -> Values:
    """Returns the checked settings that k3s_config gives a host of this role."""
    given = k3s_settings.parse(config, RESERVED, dual_stack=True).get(role.value, {})
    values = {key: _flat(key, value) for key, value in given.items()}
    if not PLAIN_PATH.fullmatch(values.get("data-dir", "/data")):
        raise KubeError("k3s_config's data-dir must be an absolute path of letters, digits and . _ - / only.")
    port = values.get("https-listen-port", "1")
    if not re.fullmatch("[1-9][0-9]{0,4}", port) or int(port) > HIGHEST_PORT:
        raise KubeError("k3s_config's https-listen-port must be the number of a port.")
    if ENDPOINT in values:
        parse_endpoint(values[ENDPOINT])
    for key in TLS_FILES:
        if not values.get(key, "/").startswith("/"):
            raise KubeError(f"k3s_config's {key} must be the absolute path of a file on the host.")
    for key, choices in _CHOICES.items():
        if values.get(key, choices[0]) not in choices:
            raise KubeError(f"k3s_config's {key} must be one of {', '.join(choices)}.")
    return values


def named_files(config: Values) -> dict[str, str]:
    """Returns the settings that name a file on the host without which k3s does not start."""
    return {key: config[key] for key in _FILE_SETTINGS if config.get(key, "").startswith("/")}


def _source(options: Data) -> dict[str, Any]:
    """Returns the spec's source: which k3s to install and from where, and what else only this run needs."""
    source: dict[str, Any] = {key: str(options.get(key, default)).rstrip("/") for key, default in _SOURCES.items()}
    for key, url in source.items():
        if not re.match(r"https?://", url):
            raise KubeError(f"k3s_{key} must start with https:// or http://.")
    if "version" in options:
        typed = as_text(options["version"], "k3s_version").strip()
        version = re.sub(r"[-+]k3s", "+k3s", f"v{typed.removeprefix('v')}{'' if 'k3s' in typed else '+k3s1'}")
        if not VERSION.fullmatch(version):
            raise KubeError(f"k3s_version {typed!r} is not a release such as v1.31.4+k3s1. For v1.31, use k3s_channel.")
        source["version"] = version
    channel = as_text(options.get("channel", "stable"), "k3s_channel").strip()
    source["channel"] = f"v{channel}" if channel[:1].isdigit() else channel
    source["has_channel"] = "channel" in options
    if options.get("token"):
        source["token"] = as_text(options["token"], "k3s_token").strip()
    if "airgap_dir" in options:
        source["folder"] = str(options["airgap_dir"])
    return {**source, **{key: options[key] for key in _FOR_THE_PLANNER if key in options}}


def _flat(key: str, value: Any) -> Any:
    return ",".join(value) if isinstance(value, list) and not k3s_settings.REPEATABLE.fullmatch(key) else value


def _manifest(name: str, body: object) -> tuple[str, str]:
    """Returns the checked name and text of an entry of k3s_manifests."""
    stem = re.sub(r"\.(ya?ml|json)$", "", name)
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?", stem):
        raise KubeError(f"The name {name!r} in k3s_manifests is not valid: use lower-case letters, digits and '-'.")
    if isinstance(body, str):
        text = "\n".join((*body.removeprefix("\ufeff").splitlines(), ""))
        if "kind" not in text:
            raise KubeError(f"The manifest {name} has no kind. Give its text or its objects, not a path.")
        check_manifest(text, f"The manifest {name}")
        return stem, text
    objects = body if isinstance(body, list) else [body]
    if not all(isinstance(entry, Mapping) and "kind" in entry for entry in objects):
        raise KubeError(f"The manifest {name} must be text, an object with a kind, or a list of those objects.")
    return stem, as_yaml_documents(objects)
