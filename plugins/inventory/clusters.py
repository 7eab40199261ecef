# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# ruff: noqa: E402

from __future__ import annotations

DOCUMENTATION = r"""
name: clusters
short_description: Use the running nodes of kind and k3s clusters in containers as inventory hosts
description:
  - Finds the clusters on a Docker or Podman engine that were created by this collection, by kind or by k3d. The
    inventory source is a YAML file, which can have any name that ends in C(.yml) or C(.yaml).
  - Each running node becomes a host in the groups C(cluster_NAME), C(role_ROLE) and C(cluster_NAME_ROLE), where the
    role is C(control_plane) or C(worker). In a group's name, every character that is not a letter or a digit is
    replaced with C(_).
  - Each host has the variables C(evenkeel_node_cluster), C(evenkeel_node_distribution), C(evenkeel_node_role),
    C(evenkeel_node_address), C(evenkeel_node_network), C(evenkeel_node_image), C(evenkeel_node_api_url) and
    C(evenkeel_node_kubeconfig). The labels of its container are in C(evenkeel_node_labels).
  - The hosts use the connection plugin P(evenkeel.kube.engine#connection). A node image may not contain Python, so use
    M(ansible.builtin.raw) and M(ansible.builtin.script) on them.
options:
  plugin:
    description: The name of this plugin, which marks the file as a source for it.
    type: str
    required: true
    choices: [evenkeel.kube.clusters]
  clusters:
    description: The names of the clusters to include. By default, all clusters are included.
    type: list
    elements: str
    default: []
  timeout:
    description: The time limit, in seconds, for reading the whole inventory.
    type: int
    default: 30
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.engine.plugin
  - ansible.builtin.constructed
"""

EXAMPLES = r"""
plugin: evenkeel.kube.clusters
compose:
  short_name: inventory_hostname | replace(evenkeel_node_cluster ~ '-', '')
groups:
  staging: evenkeel_node_cluster is match('stage')
keyed_groups:
  - key: evenkeel_node_distribution
    prefix: runs
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from difflib import get_close_matches
from typing import Any

from ansible.errors import AnsibleParserError
from ansible.template import trust_as_template

from ..module_utils._containers.engine.connection import Connection
from ..module_utils._containers.inventory import running_nodes
from ..module_utils._containers.job import EngineJob
from ..module_utils._core.deadline import LONGEST_TIMEOUT, Deadline
from ..module_utils._core.errors import KubeError
from ..plugin_utils._ansible_internals import InventoryPlugin

_CONNECTION = {
    "ansible_connection": "evenkeel.kube.engine",
    # Nodes have no sudo, and Ansible leaves it out for a user who already is root.
    "ansible_user": "root",
    # No script can run from a node's /tmp, and root may have no home.
    "ansible_remote_tmp": "/var/tmp/.ansible",  # noqa: S108
}


class InventoryModule(InventoryPlugin):
    NAME = "evenkeel.kube.clusters"

    def verify_file(self, path: str) -> bool:
        return path.endswith((".yml", ".yaml")) and bool(super().verify_file(path))

    def parse(self, inventory: Any, loader: Any, path: str, cache: bool = True) -> None:
        super().parse(inventory, loader, path, cache)
        self._check(self.read_options(path))
        connection = Connection(**{option.name: self.get_option(option.name) for option in fields(Connection)})
        job = EngineJob(Deadline(self.get_option("timeout")), connection=connection)
        try:
            nodes = running_nodes(job, [str(name) for name in self.get_option("clusters") or ()])
        except KubeError as error:
            raise AnsibleParserError(str(error)) from None
        for warning in job.warnings:
            self.display.warning(str(warning))
        # An engine that a Docker context names has its certificates there, and is found there again.
        if job.engine.url.startswith("unix://"):
            connection = replace(connection, docker_host=job.engine.url)
        engine = {f"ansible_evenkeel_{name}": value for name, value in asdict(connection).items() if value}
        owners: dict[str, tuple[str, ...]] = {}
        for host, node in nodes.items():
            inventory.add_host(host)
            own = {f"evenkeel_node_{key}": value for key, value in node.items()}
            for name, value in {"ansible_host": host, **_CONNECTION, **engine, **own}.items():
                inventory.set_variable(host, name, _readable(value))
            for parts in (
                ("cluster", node["cluster"]),
                ("cluster", node["cluster"], node["role"]),
                ("role", node["role"]),
            ):
                group = re.sub(r"[^A-Za-z0-9]", "_", "_".join(parts))
                if owners.setdefault(group, parts)[1] != parts[1]:
                    self.display.warning(f"The clusters {owners[group][1]} and {parts[1]} share the group {group}.")
                inventory.add_child(inventory.add_group(group), host)
            self.construct(inventory.get_host(host))

    def _check(self, config: Mapping[Any, Any]) -> None:
        """Refuses a bad timeout, and an unknown option, which Ansible itself would ignore."""
        definitions = self.option_definitions
        known = [*definitions, *(alias for option in definitions.values() for alias in option.get("aliases", ()))]
        for key in (key for key in config if key not in known):
            similar = get_close_matches(str(key), known, 1)
            hint = f"Did you mean {similar[0]}?" if similar else f"The options are {', '.join(sorted(definitions))}."
            raise AnsibleParserError(f"{self.NAME} has no option {key}. {hint}")
        if not 0 < self.get_option("timeout") <= LONGEST_TIMEOUT:
            raise AnsibleParserError(f"timeout must be from 1 to {LONGEST_TIMEOUT} seconds.")


def _readable(value: Any) -> Any:
    """Marks text that cannot be a template as trusted, because ansible-inventory prints all other text wrapped."""
    if isinstance(value, Mapping):
        return {key: _readable(inner) for key, inner in value.items()}
    return trust_as_template(value) if isinstance(value, str) and re.fullmatch(r"[\w./:@+-]*", value) else value
