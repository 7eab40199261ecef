#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: etcd_member
short_description: Add, promote, update and remove etcd members without losing quorum
description:
  - Works on the etcd of a cluster on the engine, or on any etcd 3.4 or later whose JSON gateway is on.
  - It changes the member list only. M(evenkeel.kube.node) adds or removes a control plane together with its member.
requirements: ["docker and PyYAML, for O(cluster)"]
options:
  cluster:
    description: Name of a cluster on the engine.
    type: str
  endpoints:
    description:
      - Client URLs of any etcd, in place of O(cluster). One is enough if the others advertise URLs that can be reached.
      - O(ca_path) (or C(ca_cert)), O(client_cert) and O(client_key) are then those of etcd.
    type: list
    elements: str
  name:
    description: Name of the member. etcd learns it when the member first starts; until then O(peer_urls) finds it.
    type: str
  id:
    description: Hexadecimal id of the member, in quotes, in place of O(name).
    type: str
  peer_urls:
    description: Peer URLs of the member. Needed to add one.
    type: list
    elements: str
  state:
    description:
      - V(present) adds a missing member as a learner and returns at once.
      - V(voter) also waits for it to start and catch up, and promotes it.
    type: str
    choices: [present, voter, absent]
    default: present
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Announce a new member
  evenkeel.kube.etcd_member: &member
    endpoints: ["https://192.0.2.1:2379"]
    ca_cert: /etc/etcd/ca.crt
    client_cert: /etc/etcd/client.crt
    client_key: /etc/etcd/client.key
    name: fourth
    peer_urls: ["https://192.0.2.4:2380"]
  register: announced

- name: Promote it, after starting it with announced.initial_cluster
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
  description: The member's entry in RV(datastore), or null. In check mode, a member that is to be added has the id 0.
  returned: when etcd answers
  type: dict
initial_cluster:
  description: The value of C(--initial-cluster) to start the member with, beside C(--initial-cluster-state=existing).
  returned: when etcd answers
  type: str
  sample: first=https://192.0.2.1:2380,fourth=https://192.0.2.4:2380
datastore:
  description: Quorum and members, as in the result of M(evenkeel.kube.cluster).
  returned: when etcd answers
  type: dict
cluster:
  description: The cluster afterwards, as M(evenkeel.kube.cluster) returns it.
  returned: on success, when O(cluster) is given
  type: dict
steps:
  description: The steps taken, also on failure, or those planned in check mode.
  returned: always
  type: list
  elements: dict
  sample: [{action: add_learner, node: null, seconds: 4.1}]
problems:
  description: What is wrong, each with C(code), C(severity), C(node), C(message), C(remedy), C(found) and C(needed).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.running import RUNTIME, run_module
from ..module_utils._runs.etcd_member import run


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
