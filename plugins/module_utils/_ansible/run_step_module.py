"""Runs an internal module, which takes one request from a fleet's action plugin."""

from __future__ import annotations

from collections.abc import Callable

from ansible.module_utils.basic import AnsibleModule


def run_step_module(answer: Callable[[str], str]) -> None:
    """Supports check mode, in which the controller sends only requests that change nothing."""
    module = AnsibleModule({"request": {"type": "str", "required": True, "no_log": True}}, supports_check_mode=True)
    module.exit_json(answer=answer(module.params["request"]))
