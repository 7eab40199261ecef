"""The first task of a playbook or of a role for containers, which refuses variables that would be ignored."""

from __future__ import annotations

from typing import Any

from ansible import constants

from ..module_utils._core.errors import KubeError
from ..plugin_utils._ansible_internals import COLLECTION, ControllerAction
from ..plugin_utils._failure import failure
from ..plugin_utils._output.console import failed_once
from ..plugin_utils._variables import checks, paths, playbooks, tags
from ..plugin_utils._variables.inventory import Host, Inventory
from ..plugin_utils._variables.names import Target, known
from ..plugin_utils._variables.role_spec import type_faults
from ..plugin_utils._variables.task import inventory_of, role_faults, tags_of

# Ansible's main process imports this file, so every task's process inherits what is read here.
known()


class ActionModule(ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        scope, name = self.task.args["scope"], self.task.args["name"]
        try:
            return self._check(scope, name, task_vars or {})
        except KubeError as error:
            reason = f"{error} Nothing was changed."
        if scope == "fleet":
            raise failure("The run was refused.", reason)
        result = {"failed": True, "msg": reason}
        return failed_once(result, "The run was refused") if scope in ("containers", "status") else result

    def _check(self, scope: str, name: str, variables: dict[str, Any]) -> dict[str, Any]:
        inventory = inventory_of(self.task, self.templar, variables)
        host = inventory[variables["inventory_hostname"]]
        if scope == "fleet":
            parts = tags.selected_parts(name, tags_of(self.task, variables))
            return {**(playbooks.for_fleet(name, host, inventory, parts) if parts else {}), "parts": parts}
        if scope == "either":
            return playbooks.for_either(name, host, inventory)
        if scope == "status" and (found := playbooks.for_status(host, inventory))["has_fleet"]:
            return found
        if scope in ("containers", "status"):
            return self._for_containers(name, host, inventory, variables)
        target = Target(name, on_hosts=False)
        if scope == "molecule":
            faults = checks.misspellings(host, target)
            faults += paths.written_into_collection("molecule_create", host, target)
        else:
            faults = role_faults(self.task, self.templar, variables, target)
        playbooks.refuse({host.name: faults})
        return {"options": checks.container_options(host, target)}

    def _for_containers(
        self, playbook: str, host: Host, inventory: Inventory, variables: dict[str, Any]
    ) -> dict[str, Any]:
        """Make the playbook's checks and also those of the role, whose tasks for them the playbook leaves out."""
        found = playbooks.for_containers(playbook, host, inventory)
        role = host.stated_distribution or found["implied"].get(host.name, "kind")
        # A variable may refer to one of the role's defaults, such as the cluster's name.
        defaults = self.loader.load_from_file(f"{COLLECTION}/roles/{role}/defaults/main.yml", trusted_as_template=True)
        in_role = {**defaults, **variables, "k3s_runtime": "container"}
        templar = self.templar.copy_with_new_env(available_variables=in_role)
        playbooks.refuse({host.name: type_faults(role, templar, in_role)})
        host = inventory_of(self.task, templar, in_role)[host.name]
        return {
            **found,
            "python": self._python(variables),
            "options": checks.container_options(host, Target(role, on_hosts=False)),
            "images": checks.listed(host, "evenkeel_images") if playbook == "load" else [],
        }

    def _python(self, variables: dict[str, Any]) -> str:
        """Return the interpreter to use. On the controller, discovery would miss the packages beside Ansible."""
        python = str(
            self.templar.template(constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables))
        )
        is_open = python.startswith("auto") and "ansible_python_interpreter" not in variables
        return str(variables["ansible_playbook_python"]) if is_open and self.is_local else python
