#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_step
short_description: Run one step of a plan on an inventory host (internal)
description:
  - The role C(evenkeel.kube.fleet) runs this module on a host for each step that the controller has planned.
  - It is internal, so its options and results can change in any release.
options:
  request:
    description: The step to run, as JSON. The action plugin builds it from the plan.
    type: str
    required: true
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Use the role that runs this module
  ansible.builtin.include_role:
    name: evenkeel.kube.k3s
"""

RETURN = r"""
answer:
  description: The outcome of the step, as JSON. Only the action plugin reads it.
  returned: success
  type: str
"""

from ..module_utils._ansible.importing import compile_once
from ..module_utils._ansible.run_step_module import run_step_module


def main() -> None:
    compile_once()
    from ..module_utils._commands.fleet_step import answer

    run_step_module(answer)


if __name__ == "__main__":
    main()
