#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_observe
short_description: Gather the facts about an inventory host that a plan needs (internal)
description:
  - The role C(evenkeel.kube.fleet) runs this module on each host to read the state of the host and of its node.
  - It is internal, so its options and results can change in any release.
options:
  request:
    description: The facts to gather, as JSON. The action plugin builds it from the plan.
    type: str
    required: true
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Use the role that runs this module
  ansible.builtin.include_role:
    name: evenkeel.kube.k3s
"""

RETURN = r"""
answer:
  description: The facts about the host, as JSON. Only the action plugin reads it.
  returned: success
  type: str
"""

import gc

from ..module_utils._ansible.importing import compile_once
from ..module_utils._ansible.run_step_module import run_step_module


def main() -> None:
    # The process lives for a moment, of which collecting the garbage of its imports would take a good part.
    gc.disable()
    compile_once()
    from ..module_utils._commands.fleet_observe import answer

    run_step_module(answer)


if __name__ == "__main__":
    main()
