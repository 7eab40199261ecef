"""Starts a module quickly, and shows its progress. meta/runtime.yml sends the other public modules here too."""

from __future__ import annotations

import shlex
import sys
from collections.abc import Iterable
from contextlib import closing
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from ..plugin_utils._bytecode import cached_bytecode

with cached_bytecode():
    from ..module_utils._model import remedies
    from ..plugin_utils._ansible_internals import ModuleAction
    from ..plugin_utils._command_line import host_arguments
    from ..plugin_utils._folders import UsersFolderAction, is_ours
    from ..plugin_utils._output import console, status, summary
    from ..plugin_utils._output.steps import StepList, lines_of
    from ..plugin_utils._progress import listening, shows_progress


class ActionModule(UsersFolderAction, ModuleAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        variables, task = task_vars or {}, self.task
        self.can_import_collection = self._runs_beside_ansible(variables)
        own = task.environment
        task.environment = list(own) if isinstance(own, list) else [own]
        if is_ours(task.get_path().rpartition(":")[0]):
            task.environment.append({remedies.VARIABLE: shlex.join(host_arguments(variables, becomes=self.becomes))})
        try:
            # An async module outlives this call.
            if task.no_log or task.async_val:
                return super().run(tmp, task_vars)
            return self._run_and_show(tmp, variables)
        finally:
            task.environment = own

    def _run_and_show(self, tmp: str | None, variables: dict[str, Any]) -> Any:
        # A playbook sets this for the tasks whose outcome is its own.
        concludes = "_evenkeel_concludes" in variables
        is_alone = len(variables["ansible_play_hosts_all"]) == 1
        prefix = "" if is_alone else f"[{variables['inventory_hostname']}] "
        shows_steps = (self.is_local or concludes) and shows_progress(self.templar, variables)
        is_live = shows_steps and self.is_local
        steps = StepList(prefix, redraws=is_live and is_alone and console.IS_TERMINAL and not Display().verbosity)
        if is_live:
            with closing(steps), listening(steps.show, steps.tick) as environment:
                self.task.environment.append(environment)
                result = super().run(tmp, variables)
        else:
            result = super().run(tmp, variables)
        planned = bool(self.task.check_mode)
        # Planned steps are not reported as they happen, but a playbook's conclusion lists them.
        has_conclusion = concludes and self.task.action != "evenkeel.kube.engine_host"
        are_shown = has_conclusion if planned else is_live
        if shows_steps and not are_shown:
            for line in lines_of(result.get("steps", ()), planned=planned):
                steps.write(line)
        if result.get("failed"):
            # A module that has crashed has more to say than its message.
            is_brief = concludes and "module_stderr" not in result
            return console.failed_once(result, "The run has failed") if is_brief else result
        if has_conclusion:
            # The host has a line of its own, so that the others can be pasted.
            console.show_lines([*prefix.split(), *self._conclusion(result)])
        return result

    def _conclusion(self, result: dict[str, Any]) -> Iterable[str]:
        if self.task.action == "evenkeel.kube.cluster_info":
            named = "cluster" in result
            return status.table(
                [{**result["cluster"], "problems": result["problems"]}] if named else result["clusters"]
            )
        return summary.of_check(result) if self.task.check_mode else summary.of_run(result)

    def _runs_beside_ansible(self, variables: dict[str, Any]) -> bool:
        """Returns whether the module runs on the controller, as Ansible's user and in Ansible's Python."""
        if not self.is_local or self.becomes or self.task.async_val:
            return False
        if self.task.delegate_to:
            variables = variables["ansible_delegated_vars"][self.task.delegate_to]
        python = constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables)
        kept = constants.config.get_config_value("DEFAULT_KEEP_REMOTE_FILES")
        return self.templar.template(python) == sys.executable and not kept
