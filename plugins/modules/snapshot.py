#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: snapshot
short_description: Back up a Kubernetes cluster in containers, or restore one
description:
  - Writes an archive with the cluster's datastore, the files in its local volumes and the images on its nodes. It also
    restores such an archive, into the same cluster or into another one.
  - The archive contains every Secret and the private keys of the cluster's certificate authorities, so it has mode
    C(0600).
  - For clusters on inventory hosts, use the playbooks C(evenkeel.kube.backup) and C(evenkeel.kube.restore).
requirements:
  - The Python packages C(docker) and C(PyYAML)
options:
  cluster:
    description:
      - The name of the cluster. If it does not exist, a restore creates it, modelled on the cluster that the archive
        was taken from.
    type: str
    required: true
  path:
    description: The path of the archive on the host that runs the task.
    type: path
    required: true
  state:
    description:
      - V(present) writes a new archive. The previous archive is kept in the same folder, with its date added to its
        name.
      - V(restored) replaces the cluster's objects and volumes with those in the archive, and keeps what it replaces on
        the nodes. It returns when the workloads that were ready at the backup are ready again.
      - After a restore, the task fails if the cluster is unhealthy. It fails with the problem C(workload_failed) if one
        of those workloads cannot run, and with C(volume_data_missing) if neither the archive nor the nodes have the
        data of a persistent volume that is Bound.
    type: str
    choices: [present, restored]
    default: present
  force:
    description:
      - With O(state=present), V(true) writes an archive regardless of O(max_age). It also allows overwriting a file
        that is not an archive of this cluster.
      - With O(state=restored), it decides what happens if this archive is the one that was last restored. V(true)
        restores it again, and V(false) leaves the cluster alone. If the option is not set, the task fails with the
        problem C(already_restored).
      - A restore that was interrupted is continued.
    type: bool
  volumes:
    description:
      - Whether a backup saves the files in local persistent volumes and hostPath volumes, and whether a restore
        replaces the nodes' files with them. Files in the cluster's mounts are never saved or replaced.
      - The containers that can write to those volumes are paused while a backup copies them.
    type: bool
    default: true
    version_added: 0.3.0
  images:
    description:
      - Whether a backup saves the images that the nodes have loaded or pulled, and whether a restore loads them.
    type: bool
    default: true
    version_added: 0.3.0
  kubeconfig:
    description:
      - With O(state=restored), the file to write the cluster's kubeconfig to.
      - If it is not set, the cluster keeps the file that it has, and a new cluster gets C(~/.kube/evenkeel/NAME.yaml).
    type: path
    version_added: 0.3.0
  keep:
    description:
      - The number of earlier archives of this cluster to keep next to O(path). Older ones are deleted. No other file is
        ever deleted.
    type: int
    default: 7
    version_added: 0.3.0
  max_age:
    description:
      - A number of seconds. If the archive at O(path) belongs to this cluster and is younger than this, no new archive
        is written.
    type: int
    version_added: 0.3.0
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
  - evenkeel.kube.shared.ignore_problems
  - evenkeel.kube.shared.raise_limits
"""

EXAMPLES = r"""
- name: Back up at most once an hour, and keep 24 earlier archives
  evenkeel.kube.snapshot:
    cluster: demo
    path: backups/demo.tar.gz
    max_age: 3600
    keep: 24

- name: Create a copy of the cluster from the archive
  evenkeel.kube.snapshot:
    cluster: copy
    path: backups/demo.tar.gz
    state: restored
    force: false
"""

RETURN = r"""
snapshot:
  description:
    - The archive that was written or restored, or that was kept because of O(max_age). It is null in check mode if a
      new archive would be written.
  returned: success
  type: dict
  contains:
    path:
      description: The absolute path of the archive.
      returned: always
      type: str
      sample: /home/me/backups/demo.tar.gz
    id:
      description: The ID of the archive, which stays the same if you copy or rename the file.
      returned: always
      type: str
      sample: 9f2c0c6f5d1e4b7a8c3d2e1f0a9b8c7d6e5f4a3b2c1d0e9f8a7b6c5d4e3f2a1b
    created:
      description: The time at which the archive was made, in UTC.
      returned: always
      type: str
      sample: "2026-03-01T12:00:00Z"
    cluster:
      description: The name of the cluster that the archive was taken from.
      returned: always
      type: str
      sample: demo
    distribution:
      description: The distribution of that cluster.
      returned: always
      type: str
      sample: kind
    version:
      description: The Kubernetes version of that cluster.
      returned: always
      type: str
      sample: v1.34.0
    datastore:
      description: The type of that cluster's datastore.
      returned: always
      type: str
      sample: etcd
    size:
      description: The size of the archive's contents when unpacked, in bytes.
      returned: always
      type: int
      sample: 2297888
    earlier:
      description: The paths of the earlier archives that are kept next to it, with the newest first.
      returned: when the task wrote the archive
      type: list
      elements: str
      sample: [/home/me/backups/demo-20260228T120000Z-4be07c1d.tar.gz]
cluster:
  description:
    - The cluster after the task. Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster) of
      M(evenkeel.kube.cluster_info).
  returned: when O(state=restored)
  type: dict
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
    - The fields of each entry are described under RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
  sample: [{action: snapshot, node: null, subject: /home/me/backups/demo.tar.gz, seconds: 4.1}]
problems:
  description:
    - What is wrong with the cluster, or why the task refused to act.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.run_module import IGNORE_PROBLEMS, RAISE_LIMITS, run_module
from ..module_utils._commands.snapshot import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str", "required": True},
            "path": {"type": "path", "required": True},
            "state": {"type": "str", "default": "present", "choices": ["present", "restored"]},
            "force": {"type": "bool"},
            "volumes": {"type": "bool", "default": True},
            "images": {"type": "bool", "default": True},
            "kubeconfig": {"type": "path"},
            "keep": {"type": "int", "default": 7},
            "max_age": {"type": "int"},
            **IGNORE_PROBLEMS,
            **RAISE_LIMITS,
        },
    )


if __name__ == "__main__":
    main()
