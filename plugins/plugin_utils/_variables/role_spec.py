"""Checks a role's variables against its argument spec, for the collection's playbooks.

Ansible's own check prints the whole spec for each host that fails it, so they turn it off.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

from ansible.errors import AnsibleError
from ansible.module_utils.common.arg_spec import ArgumentSpecValidator
from ansible.module_utils.common.yaml import yaml_load

from .._ansible_internals import COLLECTION
from .._plain import plain


@cache
def role_options(role: str) -> dict[str, Any]:
    specs = yaml_load((COLLECTION / "roles" / role / "meta/argument_specs.yml").read_bytes())
    return dict(specs["argument_specs"]["main"]["options"])


def type_faults(role: str, templar: Any, task_vars: Mapping[str, Any]) -> list[str]:
    """Returns what is wrong with the types and the choices of the role's variables."""
    options, values, faults = role_options(role), {}, []
    for name in (name for name in options if name in task_vars):
        try:
            values[name] = plain(templar.template(task_vars[name]))
        except AnsibleError as error:
            faults.append(f"{name} cannot be rendered: {str(error).rstrip('.')}.")
    errors = ArgumentSpecValidator(options).validate(values).error_messages
    return [*faults, *(f"The {error.rstrip('.')}." for error in errors)]
