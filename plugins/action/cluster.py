"""Starts a module quickly, and shows its progress. meta/runtime.yml sends the other public modules here too."""

from __future__ import annotations

import shlex
import sys
from typing import Any

from ansible import constants

from ..module_utils._model import remedies
from ..plugin_utils._ansible_internals import ModuleAction
from ..plugin_utils._command_line import host_arguments
from ..plugin_utils._folders import UsersFolderAction, is_ours
from ..plugin_utils._progress import listening, show_line, shows_progress


class ActionModule(UsersFolderAction, ModuleAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        variables, task = task_vars or {}, self.task
        self.can_import_collection = self._runs_beside_ansible(variables)
        host, own = variables["inventory_hostname"], task.environment
        task.environment = list(own) if isinstance(own, list) else [own]
        if is_ours(task.get_path().rpartition(":")[0]):
            task.environment.append({remedies.VARIABLE: shlex.join(host_arguments(variables, becomes=self.becomes))})
        try:
            # An async module outlives this call.
            if task.no_log or task.async_val or not self.is_local or not shows_progress(self.templar, variables):
                return super().run(tmp, task_vars)
            with listening(lambda line: show_line(host, line)) as environment:
                task.environment.append(environment)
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
