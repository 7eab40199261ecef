#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: fleet
short_description: Plan a run on inventory hosts (internal)
description:
  - The part of the role C(evenkeel.kube.fleet) that runs on the controller. Its interface can change in any release.
options:
  phase:
    description: What to do.
    type: str
    required: true
    choices: [enlist, begin, plan, report]
  run:
    description: The name that the phase V(begin) gave the run.
    type: str
  variables:
    description: The variables that the phase needs.
    type: dict
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Use it through a role
  ansible.builtin.include_role:
    name: evenkeel.kube.k3s
"""
