"""Running a module that takes one order from a fleet's action plugin."""

from __future__ import annotations

from collections.abc import Callable

from ansible.module_utils.basic import AnsibleModule


def run_step_module(answer: Callable[[str], str]) -> None:
    """In check mode the controller sends only orders that change nothing."""
    module = AnsibleModule({"order": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True)
    module.exit_json(answer=answer(module.params["order"]))
