#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: node
short_description: Add, remove, stop, start and label one node of a cluster
description:
  - A new node inherits the cluster's image and settings, and the counts of M(evenkeel.kube.cluster) leave it alone.
  - Nothing that would cost etcd its quorum is done, and the last control plane is never removed.
  - With O(runtime=host), it starts, stops and restarts the node of the host that runs the task. On a control plane it
    also labels, taints and removes the others. The playbook C(evenkeel.kube.site) adds hosts.
requirements: ["docker and PyYAML, for containers"]
options:
  cluster:
    description: Name of the cluster. Needed unless O(runtime=host).
    type: str
  name:
    description: Name of the Node, which is also that of its container, if it has one.
    type: str
    required: true
  role:
    description: Defaults to V(worker) for a new node. It cannot change.
    type: str
    choices: [control_plane, worker, server, agent]
  state:
    description:
      - V(started) adds the node, or brings it back. V(present) does the same, but leaves a stopped node stopped.
      - V(absent) drains it, then removes its etcd member, its Node, its container and its volumes.
    type: str
    choices: [started, present, stopped, restarted, absent]
    default: started
  labels:
    description: Labels of the Node. Those that this option set earlier and no longer lists are removed; no others are.
    type: dict
  taints:
    description:
      - Taints of the Node, each C(KEY[=VALUE]:EFFECT) or a mapping with C(key), C(value) and C(effect).
        They are removed as O(labels) are.
    type: list
    elements: raw
  drain:
    description: Evict the node's pods before removing it.
    type: bool
    default: true
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
  - evenkeel.kube.shared.node_changes
  - evenkeel.kube.shared.ignore_problems
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Add a worker for batch jobs
  evenkeel.kube.node:
    cluster: demo
    name: demo-batch
    labels: {example.com/pool: batch}
    taints: ["example.com/pool=batch:NoSchedule"]

- name: Remove it
  evenkeel.kube.node:
    cluster: demo
    name: demo-batch
    state: absent
"""

RETURN = r"""
cluster:
  description: The cluster afterwards, as M(evenkeel.kube.cluster) returns it.
  returned: success
  type: dict
node:
  description: The node's entry in the cluster's C(nodes), or null if there is no such node.
  returned: success
  type: dict
steps:
  description: The steps taken, also on failure, or those planned in check mode.
  returned: always
  type: list
  elements: dict
  sample: [{action: join, node: demo-batch, seconds: 4.1}]
problems:
  description: What is wrong, each with C(code), C(severity), C(node), C(message), C(remedy), C(found) and C(needed).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.running import IGNORE_PROBLEMS, NODE_CHANGES, RUNTIME, STATE, run_module
from ..module_utils._runs.node import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str"},
            "name": {"type": "str", "required": True},
            "role": {"type": "str", "choices": ["control_plane", "worker", "server", "agent"]},
            "state": STATE,
            "labels": {"type": "dict"},
            "taints": {"type": "list", "elements": "raw"},
            "drain": {"type": "bool", "default": True},
            "runtime": RUNTIME,
            **NODE_CHANGES,
            **IGNORE_PROBLEMS,
        },
        required_if=[("runtime", "container", ("cluster",))],
    )


if __name__ == "__main__":
    main()
