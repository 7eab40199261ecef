# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

from typing import Any

from ansible.utils.display import Display

from ..module_utils._commands.kubeconfig_copy import run
from ..module_utils._core.errors import KubeError
from ..plugin_utils._ansible_internals import ControllerAction
from ..plugin_utils._plain import plain

_OPTIONS = {
    "name": {"type": "str", "required": True},
    "host": {"type": "str", "required": True},
    "contact": {"type": "str", "required": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "path": {"type": "path"},
    "merge": {"type": "bool", "default": False},
    "content": {"type": "str", "no_log": True},
    "distribution": {"type": "str", "choices": ["kind", "k3s"], "default": "kind"},
    "api_url": {"type": "str"},
    "names": {"type": "list", "elements": "str", "default": []},
}


class ActionModule(ControllerAction):
    """Writes a kubeconfig on the controller.

    A delegated module would not do, because the host's variables for become and Python would apply to it.
    """

    def run(self, tmp: Any = None, task_vars: Any = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        needed = [("state", "present", ("content", "api_url"))]
        params = plain(self.validate_argument_spec(_OPTIONS, required_if=needed)[1])
        try:
            result, warnings = run(params, check_mode=bool(self.task.check_mode))
        except KubeError as error:
            return {"failed": True, "changed": False, "msg": str(error)}
        for warning in warnings:
            Display().warning(warning)
        return result
