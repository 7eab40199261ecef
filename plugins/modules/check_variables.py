#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: check_variables
short_description: Refuse variables that would be ignored (internal)
description:
  - The first task of the collection's playbooks, and of its roles for containers. It runs on the controller.
  - Its interface can change in any release.
options:
  scope:
    description:
      - What the variables are for. V(fleet) checks every host of the play, and the others check the task's host.
      - V(either) is V(containers), unless the inventory has a fleet.
    type: str
    required: true
    choices: [fleet, containers, either, molecule, role]
  name:
    description: The playbook's name or, for V(role) and V(molecule), the distribution.
    type: str
    required: true
version_added: 0.3.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
# Use it through a playbook such as evenkeel.kube.up.
"""
