#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: snapshot
short_description: Back up a Kubernetes cluster in containers, or restore one
description:
  - Writes one archive with the cluster's datastore and all that a restore needs, or restores such an archive, in place
    or into another cluster.
  - The archive holds every Secret and the keys of the cluster's authorities, and has mode C(0600). The contents of
    persistent volumes are not in it.
  - Clusters on hosts are served by the playbooks C(evenkeel.kube.backup) and C(evenkeel.kube.restore).
requirements: [docker, PyYAML]
options:
  cluster:
    description: Name of the cluster. A restore creates it, like the archive's, if it does not exist.
    type: str
    required: true
  path:
    description: The archive, on the machine that runs the task.
    type: path
    required: true
  state:
    description:
      - V(present) writes a new archive. The one that it replaces stays beside it under its date.
      - V(restored) replaces the cluster's data with the archive's. Every node restarts, and the replaced data is kept
        on the control planes. The task then fails if the cluster is unhealthy, or with C(volume_data_missing) if the
        nodes lack the data of Bound volumes.
    type: str
    choices: [present, restored]
    default: present
  force:
    description:
      - With O(state=present), V(true) writes the archive whatever O(max_age) says, and also over a file that is not an
        archive of this cluster.
      - With O(state=restored) and the archive that was last restored, V(true) restores it again and V(false) leaves the
        cluster alone. If it is not set, the task refuses with C(already_restored). An unfinished restore goes on.
    type: bool
  keep:
    description: How many earlier archives of this cluster stay beside O(path). No other file is ever deleted.
    type: int
    default: 7
    version_added: 0.3.0
  max_age:
    description: Write no archive if this cluster's archive at O(path) is younger than this many seconds.
    type: int
    version_added: 0.3.0
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
  - evenkeel.kube.shared.ignore_problems
"""

EXAMPLES = r"""
- name: Back up at most once an hour, and keep the 24 archives before
  evenkeel.kube.snapshot:
    cluster: demo
    path: backups/demo.tar.gz
    max_age: 3600
    keep: 24

- name: Make a copy of the cluster from it
  evenkeel.kube.snapshot:
    cluster: copy
    path: backups/demo.tar.gz
    state: restored
    force: false
"""

RETURN = r"""
snapshot:
  description:
    - What the archive holds; null for one that check mode did not write. C(size) is in bytes, unpacked.
    - For an archive that the task wrote, C(earlier) lists those that stay beside it, the latest first.
  returned: success
  type: dict
  sample:
    path: /home/me/backups/demo.tar.gz
    id: 9f2c0c6f5d1e4b7a8c3d2e1f0a9b8c7d6e5f4a3b2c1d0e9f8a7b6c5d4e3f2a1b
    created: "2026-03-01T12:00:00Z"
    cluster: demo
    distribution: kind
    version: v1.34.0
    datastore: etcd
    size: 2297888
    earlier: [/home/me/backups/demo-20260228T120000Z-4be07c1d.tar.gz]
cluster:
  description: The cluster afterwards, as M(evenkeel.kube.cluster) returns it.
  returned: when O(state=restored)
  type: dict
steps:
  description: The steps taken, also on failure, or those planned in check mode.
  returned: always
  type: list
  elements: dict
problems:
  description: What is wrong, as M(evenkeel.kube.cluster) returns it.
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.running import IGNORE_PROBLEMS, run_module
from ..module_utils._runs.snapshot import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str", "required": True},
            "path": {"type": "path", "required": True},
            "state": {"type": "str", "default": "present", "choices": ["present", "restored"]},
            "force": {"type": "bool"},
            "keep": {"type": "int", "default": 7},
            "max_age": {"type": "int"},
            **IGNORE_PROBLEMS,
        },
    )


if __name__ == "__main__":
    main()
