"""Translates k3s-ansible's variables into those of the role k3s. Errors never quote a value, which may be secret."""

from __future__ import annotations

from collections.abc import Callable
from posixpath import normpath
from types import MappingProxyType
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean

from ......_core.codec import Data
from ......_core.errors import KubeError
from ......_core.options import as_text
from ......_core.ports import API_PORT, checked_port
from ......_k3s import paths
from ......_k3s.datastore_endpoint import VARIABLES as DATASTORE_VARIABLES
from ......_k3s.settings import RANGES, why_reserved
from ......_model.node import Role
from .....model.proxy import parse_proxy
from .....system.systemd import UNITS
from ....controller.yaml_text import mapping
from ...host.installed import PLAIN_PATH, token_digest, unquoted
from .. import dual_stack, registries
from ..environment import SETTINGS
from ..options import RESERVED, config_for
from . import config, environment, manifests

# Only with this value does k3s-ansible merge the cluster into the user's own kubeconfig.
_MERGED_KUBECONFIG = "~/.kube/config.new"
_GROUPS = {"server_group": "evenkeel_control_plane_group", "agent_group": "evenkeel_worker_group"}
_NONE: Data = MappingProxyType({})


def translate(options: Data, host: Data, find_file: Callable[[str], str]) -> tuple[Data, Data]:
    """Returns the role's options and the host's variables, with those under the option k3s_ansible added."""
    translation = _Translation(options, host)
    translation.refuse_unsupported()
    translation.token()
    translation.node_address()
    translation.endpoint()
    translation.environment()
    translation.settings()
    translation.kubectl()
    translation.files(find_file)
    translation.kubeconfig()
    return translation.options, translation.host


class _Translation:
    def __init__(self, options: Data, host: Data) -> None:
        self.options: dict[str, Any] = {**options, "only_if_adopted": []}
        self.host = dict(host)
        self._inventory = self.options.pop("k3s_ansible")
        self._given = {name: value for name, value in self._inventory["variables"].items() if value is not None}
        self._role = Role(host.get("role", Role.WORKER))
        self._theirs, self._origins = config.read(self._given, self._role)
        self._ours = config_for(options.get("config", {}), self._role)

    def refuse_unsupported(self) -> None:
        if str(self._given.get("systemd_dir", UNITS)).rstrip("/") != UNITS:
            raise KubeError(
                f"systemd_dir is not supported: units are in {UNITS}. Move any unit there, and take it out."
            )
        for name, ours in _GROUPS.items():
            if name in self._given and self._given[name] not in self.host["groups"]:
                raise KubeError(f"{name} counts only for hosts in k3s_cluster, and must agree with {ours}.")

    def kubectl(self) -> None:
        if "user_kubectl" in self._given:
            asked = self._is_true("user_kubectl")
            if self.options.setdefault("user_kubectl", asked) != asked:
                raise _disagreement("k3s_user_kubectl", "user_kubectl")

    def token(self) -> None:
        in_settings = self._theirs.pop("token", "")
        # An agent's may be one for agents alone. It joins with whichever a server hands out.
        in_settings = in_settings if self._role is Role.CONTROL_PLANE else ""
        token = as_text(in_settings or self._given.get("token", ""), "token").strip()
        if not token:
            return
        name = f"the token in {self._origins['token']}" if in_settings else "token"
        ours = self.options.get("token") or self._ours.get("token")
        if ours and token_digest(str(ours)) != token_digest(token):
            raise _disagreement("k3s_token" if self.options.get("token") else "the token in k3s_config", name)
        self.options.update(token=ours or token, token_variable=name)

    def node_address(self) -> None:
        """Without node-ip, k3s takes the address of flannel-iface."""
        address, interface = self._theirs.get("node-ip", ""), self._theirs.get("flannel-iface")
        if address:
            origin = f"node-ip in {self._origins['node-ip']}"
            first, ipv6 = dual_stack.split_addresses(address, origin)
            if str(self.host.setdefault("address", first)).strip() != first:
                raise _disagreement("evenkeel_node_ip", origin)
            if ipv6 and self.options.setdefault("ipv6_address", ipv6) != ipv6:
                raise _disagreement("evenkeel_node_ip", origin)
            del self._theirs["node-ip"]
        elif interface and self._inventory["interfaces"] and "address" not in self.host:
            if interface not in self._inventory["interfaces"]:
                raise KubeError(
                    f"{self._origins['flannel-iface']} sets flannel-iface to {interface}, which has no IPv4 address "
                    "on this host. Correct it, or set evenkeel_node_ip."
                )
            self.host["address"] = self._inventory["interfaces"][interface]["address"]

    def endpoint(self) -> None:
        name = str(self._given.get("api_endpoint", "")).strip().lower()
        port = checked_port(self._given["api_port"], "api_port") if "api_port" in self._given else None
        servers = {host: {host.lower(), str(contact).lower()} for host, contact in self._inventory["servers"].items()}
        named = [host for host, names in servers.items() if name and name in names]
        listening = {**self._theirs, **self._ours}.get("https-listen-port")
        if name and not named:
            # A balancer's port need not be the servers'.
            port = port or (API_PORT if listening else None)
        elif port not in (None, API_PORT) and not listening and self._role is Role.CONTROL_PLANE:
            self._add_setting("https-listen-port", str(port), "api_port")
        if "server" in self._theirs and _host_in(self._theirs["server"]) in {name}.union(*servers.values()):
            del self._theirs["server"]
        if not name:
            return
        ours = str(self.options.setdefault("api_endpoint", f"{name}:{port}" if port else name))
        ours = ours.strip().lower().removeprefix("https://").removesuffix("/")
        if ours not in (f"{name}:{port or listening or API_PORT}", *([name] if port in (None, API_PORT) else ())):
            raise _disagreement("k3s_api_endpoint", "api_endpoint with api_port" if port else "api_endpoint")
        self.options["endpoint_is_another_server"] = bool(named) and self._inventory["host"] not in named

    def settings(self) -> None:
        theirs = self._theirs
        self.options["needs_external_datastore"] = self._is_true("use_external_database")
        # Every cluster without a datastore-endpoint gets embedded etcd.
        theirs.pop("cluster-init", None)
        location = str(self._given.get("k3s_server_location", paths.DEFAULT_DATA)).rstrip("/")
        if location != paths.DEFAULT_DATA and "data-dir" not in theirs:
            if not PLAIN_PATH.fullmatch(location):
                raise KubeError("k3s_server_location must be an absolute path of letters, digits and . _ - / only.")
            self._add_setting("data-dir", location, "k3s_server_location")
        for key, value in list(theirs.items()):
            ipv6_first = key in RANGES and ":" in value.partition(",")[0]
            reason = "the IPv4 range must come first" if ipv6_first else why_reserved(key, RESERVED)
            if reason:
                del theirs[key]
                if value != "false":
                    message = f"{self._origins[key]} cannot set {key}{' like that' if ipv6_first else ''}: {reason}."
                    self._only_if_adopted(message, "Take it out.", {key: value})
        if theirs or self._given.keys() & set(config.VARIABLES[self._role]):
            values = config.merged(self._ours, config.checked(theirs, self._origins, self._role), self._origins)
            self.options["config"] = {config.SECTIONS[self._role]: values}

    def environment(self) -> None:
        if not self._given.keys() & {"extra_install_envs", "extra_service_envs"}:
            return
        copied, script = environment.of_install_script(self._given.get("extra_install_envs", {}))
        service = environment.of_service(self._given.get("extra_service_envs", []))
        self.options["skip_selinux_rpm"] = script.pop(environment.SKIP_SELINUX_RPM, "") == "true"
        for name in script:
            message = f"{name} in extra_install_envs is not supported: k3s's install script is not used."
            self._only_if_adopted(message, "Take it out. k3s_releases_url names a mirror.")
        ours, proxy = self.options.get("env", {}), parse_proxy(self.host.get("proxy", {}))
        self.options["env"] = dict(ours)
        for name, value in {**copied, **service}.items():
            origin = f"{name} in {'extra_service_envs' if name in service else 'extra_install_envs'}"
            if name in DATASTORE_VARIABLES:
                # As in k3s, a flag or the file beats it.
                if self._role is Role.CONTROL_PLANE and DATASTORE_VARIABLES[name] not in self._theirs:
                    self._add_setting(DATASTORE_VARIABLES[name], unquoted(value), origin.partition(" in ")[2])
            elif SETTINGS.fullmatch(name):
                remedy = "Give it as a setting, in server_config_yaml or agent_config_yaml."
                self._only_if_adopted(f"{origin} is not supported.", remedy, env={name: unquoted(value)})
            elif proxy.get(name.upper(), unquoted(value)) != unquoted(value):
                raise _disagreement("evenkeel_proxy", origin)
            elif unquoted(ours.get(name, value)) != unquoted(value):
                raise _disagreement("k3s_env", origin)
            else:
                self.options["env"][name] = value

    def files(self, find_file: Callable[[str], str]) -> None:
        if "registries_config_yaml" in self._given:
            theirs = registries.as_text(self._given["registries_config_yaml"], "registries_config_yaml")
            ours = registries.as_text(self.options.setdefault("registries", theirs), "k3s_registries")
            if mapping(ours, "k3s_registries") != mapping(theirs, "registries_config_yaml"):
                raise _disagreement("k3s_registries", "registries_config_yaml")
            self.options["registries_variable"] = "registries_config_yaml"
        if "extra_manifests" in self._given:
            self.options["extra_manifests"] = manifests.read(self._given["extra_manifests"], find_file)
        if "airgap_dir" in self._given:
            self._set_path("airgap_dir")
        if "manage_firewall" in self._given:
            self.options["manage_firewall"] = self._is_true("manage_firewall")

    def kubeconfig(self) -> None:
        context = as_text(self._given.get("cluster_context", ""), "cluster_context").strip()
        has_ours = "kubeconfig" in self.options or self.options.get("merge_kubeconfig")
        has_own_file = self._given.get("kubeconfig", _MERGED_KUBECONFIG) != _MERGED_KUBECONFIG
        if has_own_file:
            self._set_path("kubeconfig")
        if has_ours and not context:
            # The file that our variables name has the cluster's name as its context.
            return
        if has_own_file:
            # k3s-ansible leaves k3s's own name in such a file.
            self.options["context"] = context or "default"
        elif context or "kubeconfig" in self._given:
            self.options["context"] = context or "k3s-ansible"
            self.options.setdefault("merge_kubeconfig", True)

    def _set_path(self, name: str) -> None:
        path = self._given[name]
        if not isinstance(path, str) or not path:
            raise KubeError(f"{name} must be a path on the controller.")
        if normpath(self.options.setdefault(name, path)) != normpath(path):
            raise _disagreement(f"k3s_{name}", name)

    def _add_setting(self, key: str, value: str, origin: str) -> None:
        self._theirs[key], self._origins[key] = value, origin

    def _only_if_adopted(self, message: str, remedy: str, settings: Data = _NONE, env: Data = _NONE) -> None:
        """Notes what we cannot set up, and what is no obstacle on a host where k3s-ansible already has."""
        entry = {"message": message, "remedy": remedy, "settings": dict(settings), "env": dict(env)}
        self.options["only_if_adopted"].append(entry)

    def _is_true(self, name: str) -> bool:
        try:
            return bool(boolean(self._given.get(name, False)))
        except TypeError as error:
            raise KubeError(f"{name} must be true or false.") from error


def _host_in(url: str) -> str:
    return url.lower().removeprefix("https://").partition(":")[0].removesuffix("/")


def _disagreement(ours: str, theirs: str) -> KubeError:
    return KubeError(f"{ours} and {theirs} disagree. Set only one of them.")
