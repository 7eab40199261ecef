"""Starting a module quickly, and showing its progress. meta/runtime.yml sends the other modules here too."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleActionFail
from ansible.executor import module_common
from ansible.module_utils.common.json import Direction, get_module_encoder
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action.normal import ActionModule as PlainAction
from ansible.utils.display import Display

from ..plugin_utils._folders import COLLECTION, UsersFolderAction
from ..plugin_utils._progress import listening

_PROFILE = "legacy"


class ActionModule(UsersFolderAction, PlainAction):
    _installed = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        variables, task = task_vars or {}, self._task
        self._installed = self._runs_beside_ansible(variables)
        # An async module outlives this call.
        if task.no_log or task.async_val or self._connection.transport != "local" or not self._wanted(variables):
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
        """On this machine, as this user and in this Python, so that the installed files are within its reach."""
        task, connection = self._task, self._connection
        if connection.transport != "local" or connection.become or task.async_val:
            return False
        if task.delegate_to:
            variables = variables["ansible_delegated_vars"][task.delegate_to]
        python = constants.config.get_config_value("INTERPRETER_PYTHON", variables=variables)
        kept = constants.config.get_config_value("DEFAULT_KEEP_REMOTE_FILES")
        return self._templar.template(python) == sys.executable and not kept

    def _is_pipelining_enabled(self, module_style: str, wrap_async: bool = False) -> bool:
        return self._installed or super()._is_pipelining_enabled(module_style, wrap_async)

    def _configure_module(self, module_name: str, module_args: Any, task_vars: Any) -> Any:
        """Packing the collection for each task, and compiling it again, takes longer than most tasks' work."""
        if not self._installed:
            return super()._configure_module(module_name, module_args, task_vars)
        name, encoder = module_name.rpartition(".")[2], get_module_encoder(_PROFILE, Direction.CONTROLLER_TO_MODULE)
        arguments = json.dumps({"ANSIBLE_MODULE_ARGS": module_args}, cls=encoder)
        call = (str(COLLECTION), str(Path(constants.__file__).parents[1]), name, arguments)
        script = (COLLECTION / "plugins/plugin_utils/_launcher.py").read_bytes() + f"launch{call!a}\n".encode()
        built = module_common._BuiltModule(  # noqa: SLF001 - what this method has to return
            b_module_data=script, module_style="new", shebang=f"#!{sys.executable}", serialization_profile=_PROFILE
        )
        return built, str(COLLECTION / f"plugins/modules/{name}.py")

    def _wanted(self, variables: dict[str, Any]) -> bool:
        name, choice = "evenkeel_progress", self._templar.template(variables.get("evenkeel_progress"))
        if choice is None:
            name, choice = "EVENKEEL_PROGRESS", os.environ.get("EVENKEEL_PROGRESS") or None
        if choice is None:
            # Those who read JSON often read both streams as one.
            return "json" not in constants.config.get_config_value("DEFAULT_STDOUT_CALLBACK").rpartition(".")[2]
        try:
            return bool(boolean(choice))
        except TypeError:
            raise AnsibleActionFail(f"{name} must be true or false, not {choice!r}.") from None
