"""Starts a module quickly, and shows its progress. meta/runtime.yml sends the other public modules here too."""

from __future__ import annotations

import os
import sys
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from ..plugin_utils._ansible_internals import ModuleAction
from ..plugin_utils._folders import UsersFolderAction
from ..plugin_utils._progress import listening


class ActionModule(UsersFolderAction, ModuleAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        variables, task = task_vars or {}, self.task
        self.can_import_collection = self._runs_beside_ansible(variables)
        # An async module outlives this call.
        if task.no_log or task.async_val or not self.is_local or not self._shows_progress(variables):
            return super().run(tmp, task_vars)
        host, own = variables["inventory_hostname"], task.environment
        # Standard output belongs to the callback, whose reader may be a program.
        with listening(lambda line: Display().display(f"[{host}] {line}", stderr=True)) as environment:
            task.environment = [*(own if isinstance(own, list) else [own]), environment]
            try:
                return super().run(tmp, task_vars)
            finally:
                task.environment = own

    def _runs_beside_ansible(self, variables: dict[str, Any]) -> bool:
        """Returns whether the module runs on the controller, as Ansible's user and in Ansible's Python."""
        if not self.is_local or self.becomes or self.task.async_val:
            return False
        if self.task.delegate_to:
            variables = variables["ansible_delegated_vars"][self.task.delegate_to]
        python = constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables)
        kept = constants.config.get_config_value("DEFAULT_KEEP_REMOTE_FILES")
        return self.templar.template(python) == sys.executable and not kept

    def _shows_progress(self, variables: dict[str, Any]) -> bool:
        name, choice = "evenkeel_progress", self.templar.template(variables.get("evenkeel_progress"))
        if choice is None:
            name, choice = "EVENKEEL_PROGRESS", os.environ.get("EVENKEEL_PROGRESS") or None
        if choice is None:
            # Those who read JSON often read both streams as one.
            return "json" not in constants.config.get_config_value("DEFAULT_STDOUT_CALLBACK").rpartition(".")[2]
        try:
            return bool(boolean(choice))
        except TypeError:
            raise AnsibleActionFail(f"{name} must be true or false, not {choice!r}.") from None
