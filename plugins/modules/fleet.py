#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: fleet
short_description: Plan and report a run on inventory hosts (internal)
description:
  - The role C(evenkeel.kube.fleet) uses this action to plan the changes to a cluster on inventory hosts, and to report
    the result. It runs on the controller.
  - It is internal, so its options can change in any release. The return values below are public, because the roles
    C(k3s), C(microk8s) and C(preflight) store them in C(k3s_result), C(microk8s_result) and C(preflight_result).
options:
  phase:
    description: The part of the run to carry out.
    type: str
    required: true
    choices: [refuse, read, begin, plan, fail, report, status]
  run:
    description: The name of the run, as the phase V(begin) returned it.
    type: str
  reason:
    description: The message of the phase V(refuse).
    type: str
  variables:
    description: The variables that the phase needs.
    type: dict
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Use the role that runs this module
  ansible.builtin.include_role:
    name: evenkeel.kube.k3s
"""

RETURN = r"""
cluster:
  description:
    - The cluster after the run. It is null if the run only checks and prepares the hosts.
    - Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster) of M(evenkeel.kube.cluster_info).
  returned: when O(phase=report)
  type: dict
steps:
  description:
    - The steps that the run took on all hosts of the cluster. In check mode, they are the steps that a real run would
      take.
  returned: when O(phase=report)
  type: list
  elements: dict
  contains:
    action:
      description: The name of the step.
      returned: always
      type: str
      sample: join
    node:
      description: The name of the node that the step acted on.
      returned: always
      type: str
    seconds:
      description: How long the step took, in seconds. It is 0 for a step that was only planned.
      returned: always
      type: float
    why:
      description: The reasons for the step, such as the settings that changed.
      returned: when the plan gives reasons for the step
      type: list
      elements: str
    failed:
      description: It is V(true) for a step that failed, and is left out for the others.
      returned: when the step failed
      type: bool
problems:
  description:
    - What is wrong with the hosts or the cluster.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: when O(phase=report)
  type: list
  elements: dict
snapshot:
  description:
    - The archive, as in the playbook C(evenkeel.kube.backup).
    - Its fields are described under RV(evenkeel.kube.snapshot#module:snapshot) of M(evenkeel.kube.snapshot).
  returned: when O(phase=report) and the run has an archive to report
  type: dict
"""
