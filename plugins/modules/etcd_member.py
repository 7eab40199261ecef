#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: etcd_member
short_description: Add, promote, update and remove etcd members without losing quorum
description:
  - Manages one member of an etcd cluster. This can be the etcd of a cluster that this collection manages, or any etcd
    3.4 or later that has its JSON gateway enabled.
  - The module changes only etcd's list of members. To add or remove a control plane together with its member, use
    M(evenkeel.kube.node).
requirements:
  - The Python packages C(docker) and C(PyYAML), for a cluster in containers
options:
  cluster:
    description: The name of a cluster on the Docker or Podman engine.
    type: str
  endpoints:
    description:
      - The client URLs of any etcd cluster. Use them in place of O(cluster). One URL is enough if the other members
        advertise URLs that the task can reach.
      - With this option, O(ca_path) (or its alias C(ca_cert)), O(client_cert) and O(client_key) are used for etcd, not
        for the container engine.
    type: list
    elements: str
  name:
    description:
      - The name of the member. etcd learns a member's name only when the member first starts. Until then, the module
        finds the member by its O(peer_urls).
    type: str
  id:
    description: The hexadecimal ID of the member, in quotes. Use it in place of O(name).
    type: str
  peer_urls:
    description: The peer URLs of the member. They are required to add a member.
    type: list
    elements: str
  state:
    description:
      - V(present) adds a missing member as a learner, which has no vote, and returns at once.
      - V(voter) also waits for the member to start and catch up, and then promotes it to a voting member.
      - V(absent) removes the member.
    type: str
    choices: [present, voter, absent]
    default: present
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Add a new member as a learner
  evenkeel.kube.etcd_member: &member
    endpoints: ["https://192.0.2.1:2379"]
    ca_cert: /etc/etcd/ca.crt
    client_cert: /etc/etcd/client.crt
    client_key: /etc/etcd/client.key
    name: fourth
    peer_urls: ["https://192.0.2.4:2380"]
  register: added

- name: Promote the member, after you have started it with added.initial_cluster
  evenkeel.kube.etcd_member:
    <<: *member
    state: voter

- name: Remove a member whose machine is gone
  evenkeel.kube.etcd_member:
    cluster: demo
    name: demo-control-plane3
    state: absent
"""

RETURN = r"""
member:
  description:
    - The member, or null if it does not exist. In check mode, a member that would be added has the ID V(0).
    - Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster.datastore.members) of
      M(evenkeel.kube.cluster_info).
  returned: when etcd answers
  type: dict
initial_cluster:
  description:
    - The value to pass to etcd's flag C(--initial-cluster) when you start the member, together with
      C(--initial-cluster-state=existing). It is null if the member does not exist.
  returned: when etcd answers
  type: str
  sample: first=https://192.0.2.1:2380,fourth=https://192.0.2.4:2380
datastore:
  description:
    - The quorum and the members of etcd after the task. In check mode, it shows them as a real run would leave them.
    - Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster.datastore) of
      M(evenkeel.kube.cluster_info).
  returned: when etcd answers
  type: dict
cluster:
  description:
    - The cluster after the task. Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster) of
      M(evenkeel.kube.cluster_info).
  returned: on success, unless O(endpoints) is given
  type: dict
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
    - The fields of each entry are described under RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
  sample: [{action: add_learner, node: null, subject: fourth, seconds: 4.1}]
problems:
  description:
    - What is wrong with the cluster, or why the task refused to act.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.run_module import RUNTIME, run_module
from ..module_utils._commands.etcd_member import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str"},
            "endpoints": {"type": "list", "elements": "str"},
            "name": {"type": "str"},
            "id": {"type": "str"},
            "peer_urls": {"type": "list", "elements": "str"},
            "state": {"type": "str", "default": "present", "choices": ["present", "voter", "absent"]},
            "runtime": RUNTIME,
        },
        mutually_exclusive=[("cluster", "endpoints"), ("name", "id")],
        required_one_of=[("name", "id")],
        required_if=[("runtime", "container", ("cluster", "endpoints"), True)],
    )


if __name__ == "__main__":
    main()
