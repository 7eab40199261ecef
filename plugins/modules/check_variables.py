#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: check_variables
short_description: Fail on variables that would have no effect (internal)
description:
  - Checks for variables that are misspelt or that would be ignored. It runs on the controller, as the first task of the
    collection's playbooks and of its roles for clusters in containers.
  - It is internal, so its options and results can change in any release.
options:
  scope:
    description:
      - What the variables are meant for. V(fleet) checks every host of the play. The other values check only the task's
        host.
      - V(either) means V(fleet) if the inventory describes a cluster on hosts, and otherwise V(containers).
      - V(status) is like V(either), but also checks every host of a fleet.
    type: str
    required: true
    choices: [fleet, containers, either, status, molecule, role]
  name:
    description: The name of the playbook. With O(scope=role) or O(scope=molecule), it is the name of the distribution.
    type: str
    required: true
version_added: 0.3.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
# Use it through a playbook such as evenkeel.kube.up.
"""

RETURN = r"""
options:
  description: The options for M(evenkeel.kube.cluster) that the variables give.
  returned: on success, when O(scope) is V(containers), V(role) or V(molecule)
  type: dict
implied:
  description: A mapping from host names to the distribution that their variables imply.
  returned: on success, for a playbook
  type: dict
has_fleet:
  description: Whether the playbook acts on a cluster on inventory hosts.
  returned: on success, for a playbook
  type: bool
parts:
  description: The parts of the playbook that the run's tags select. It is empty if they are meant for other plays.
  returned: on success, when O(scope=fleet)
  type: list
  elements: str
images:
  description: The images that the playbook C(load) is to load.
  returned: on success, when O(scope=containers)
  type: list
  elements: str
python:
  description: The Python interpreter with which to run the modules.
  returned: on success, when O(scope=containers)
  type: str
"""
