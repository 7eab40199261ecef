"""The names of the collection's variables, and the clusters that read each."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from ansible.module_utils.common.yaml import yaml_load

from .._ansible_internals import COLLECTION

DISTRIBUTIONS = ("k3s", "microk8s", "kind")
PREFIXES = ("evenkeel", *DISTRIBUTIONS)
# The options that have a second name.
ALIASES = {"control_planes": "servers", "workers": "agents"}


@dataclass(frozen=True)
class Target:
    """A distribution in one runtime."""

    distribution: str
    on_hosts: bool

    def __str__(self) -> str:
        return f"{self.distribution} {'on hosts' if self.on_hosts else 'in containers'}"

    def variable(self, option: str) -> str:
        return f"{self.distribution}_{option}"

    @property
    def config_file(self) -> str:
        """The variable that holds a config of kind or k3d."""
        return "k3s_k3d_config" if self.distribution == "k3s" else "kind_config"


KIND, K3S_IN_CONTAINERS = Target("kind", on_hosts=False), Target("k3s", on_hosts=False)
K3S_ON_HOSTS, MICROK8S = Target("k3s", on_hosts=True), Target("microk8s", on_hosts=True)
FLEETS = (K3S_ON_HOSTS, MICROK8S)
TARGETS = (KIND, K3S_IN_CONTAINERS, *FLEETS)

# The role k3s reads its other options only in containers.
_K3S_HOST_OPTIONS = (
    *("channel", "airgap_dir", "releases_url", "channels_url"),
    *("token", "api_endpoint", "user_kubectl"),
)
_K3S_SHARED_OPTIONS = (
    *("runtime", "name", "state", "version", "config", "registries", "tls_sans"),
    *("kubeconfig", "merge_kubeconfig", "preflight", "timeout", "env", "manifests"),
)
# The variables with the prefix evenkeel_, each with its type and its readers.
_COMMON = {
    "distribution": ("str", TARGETS),
    "cluster": ("str", TARGETS),
    "cluster_options": ("dict", TARGETS),
    "hosts": ("raw", TARGETS),
    "control_plane_group": ("str", TARGETS),
    "worker_group": ("str", TARGETS),
    "progress": ("bool", TARGETS),
    "ignore_problems": ("list", TARGETS),
    "confirm": ("list", TARGETS),
    "dest": ("str", TARGETS),
    "snapshot": ("str", TARGETS),
    "snapshot_volumes": ("bool", (KIND, K3S_IN_CONTAINERS)),
    "snapshot_images": ("bool", (KIND, K3S_IN_CONTAINERS)),
    "force": ("bool", TARGETS),
    "keep": ("int", TARGETS),
    "max_age": ("int", TARGETS),
    "images": ("list", (KIND, K3S_IN_CONTAINERS)),
    "node_ip": ("str", (KIND, *FLEETS)),
    "proxy": ("raw", (KIND, *FLEETS)),
    "labels": ("dict", FLEETS),
    "taints": ("list", FLEETS),
    "virtual_address": ("str", FLEETS),
    "batch": ("int", FLEETS),
    "recover": ("bool", FLEETS),
    "remove": ("list", FLEETS),
    "drain": ("bool", FLEETS),
    "delete_local_data": ("bool", FLEETS),
    "ignore_disruption_budgets": ("bool", FLEETS),
}
# Variables that do the same for different clusters, beyond those that differ only in their prefix.
_COUNTERPARTS = (
    ("kind_config", "k3s_k3d_config"),
    ("k3s_version", "microk8s_channel"),
    ("k3s_airgap_dir", "microk8s_snap_dir"),
    ("evenkeel_batch", "kind_upgrade_batch", "k3s_upgrade_batch"),
    ("evenkeel_proxy", "k3s_env"),
    ("kind_api_address", "k3s_api_address", "k3s_api_endpoint", "microk8s_api_endpoint"),
    ("kind_upgrade_snapshots", "k3s_upgrade_snapshots", "evenkeel_snapshot"),
)


@dataclass(frozen=True)
class Variable:
    """One of the collection's variables. `readers` are the kinds of cluster for which it has an effect."""

    name: str
    type: str
    readers: tuple[Target, ...]
    choices: tuple[str, ...] = ()

    @property
    def prefix(self) -> str:
        return self.name.partition("_")[0]

    @property
    def option(self) -> str:
        """The name without its prefix. An alias gives the option that it stands for."""
        option = self.name.partition("_")[2]
        return next((name for name, alias in ALIASES.items() if alias == option), option)

    def accepts(self, value: object) -> bool:
        """Return whether the value could be meant for this variable. Other roles' variables often have another type."""
        if self.choices:
            return value in self.choices
        if self.type == "int":
            return str(value).isdecimal()
        if isinstance(value, Mapping):
            is_task_result = "changed" in value
            return self.type in ("dict", "raw") and not is_task_result
        return self.type in ("list", "raw") if isinstance(value, list) else value is not None


@cache
def known() -> dict[str, Variable]:
    """Return every variable by name. Those of the roles come from their argument specs."""
    found = [Variable(f"evenkeel_{option}", *facts) for option, facts in _COMMON.items()]
    for role in DISTRIBUTIONS:
        specs = yaml_load((COLLECTION / "roles" / role / "meta/argument_specs.yml").read_bytes())
        options = specs["argument_specs"]["main"]["options"]
        found += (_from_spec(name, spec) for name, spec in options.items() if name.startswith(f"{role}_"))
    return {variable.name: variable for variable in found}


def _from_spec(name: str, spec: Mapping[str, Any]) -> Variable:
    role, _underscore, option = name.partition("_")
    readers = tuple(target for target in TARGETS if target.distribution == role)
    if role == "k3s" and option not in _K3S_SHARED_OPTIONS:
        readers = (K3S_ON_HOSTS if option in _K3S_HOST_OPTIONS else K3S_IN_CONTAINERS,)
    return Variable(
        name, "int" if option in ALIASES.values() else spec["type"], readers, tuple(spec.get("choices", ()))
    )


def is_read(name: str, target: Target) -> bool:
    return name in known() and target in known()[name].readers


def counterparts(variable: Variable, target: Target) -> list[str]:
    """Return the variables that do for `target` what this one does for its readers, the closest first."""
    option = variable.option
    # For k3s, config means its own settings and not a file of k3d.
    options = [] if option == "config" else [option, ALIASES.get(option)]
    names = [f"{prefix}_{option}" for prefix in (target.distribution, "evenkeel") for option in options if option]
    names += (name for group in _COUNTERPARTS if variable.name in group for name in group)
    return [name for name in names if is_read(name, target)]
