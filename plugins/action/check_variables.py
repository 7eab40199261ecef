"""The first task of a playbook or of a role for containers, which refuses variables that would be ignored."""

from __future__ import annotations

from typing import Any

from ansible import constants

from ..module_utils._core.errors import KubeError
from ..plugin_utils._ansible_internals import ControllerAction
from ..plugin_utils._failure import failure
from ..plugin_utils._variables import checks, paths, playbooks, tags
from ..plugin_utils._variables.names import Target, known
from ..plugin_utils._variables.task import inventory_of, role_faults, tags_of

_PLAYBOOK_CHECKS = {
    "containers": playbooks.for_containers,
    "either": playbooks.for_either,
}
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
        return {"failed": True, "msg": reason}

    def _check(self, scope: str, name: str, variables: dict[str, Any]) -> dict[str, Any]:
        inventory = inventory_of(self.task, self.templar, variables)
        host = inventory[variables["inventory_hostname"]]
        if scope == "fleet":
            parts = tags.selected_parts(name, tags_of(self.task, variables))
            return {**(playbooks.for_fleet(name, host, inventory, parts) if parts else {}), "parts": parts}
        if scope in _PLAYBOOK_CHECKS:
            found = _PLAYBOOK_CHECKS[scope](name, host, inventory)
            return {**found, "python": self._python(variables)} if scope == "containers" else found
        target = Target(name, on_hosts=False)
        if scope == "molecule":
            faults = checks.misspellings(host, target)
            faults += paths.written_into_collection("molecule_create", host, target)
        else:
            faults = role_faults(self.task, self.templar, variables, target)
        playbooks.refuse({host.name: faults})
        return {"options": checks.container_options(host, target)}

    def _python(self, variables: dict[str, Any]) -> str:
        """Return the interpreter to use. On the controller, discovery would miss the packages beside Ansible."""
        python = str(
            self.templar.template(constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables))
        )
        is_open = python.startswith("auto") and "ansible_python_interpreter" not in variables
        return str(variables["ansible_playbook_python"]) if is_open and self.is_local else python
