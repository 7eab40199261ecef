#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: coredns_hosts
short_description: Keep host records in a cluster's CoreDNS
description:
  - Records match their exact name only, and survive restarts and node changes.
  - They go into the ConfigMap C(coredns-custom) if the Corefile imports it, else into a marked part of the Corefile.
    Everything else in both is kept.
  - The port and the names of the ConfigMaps are read from the cluster's DNS Service and its pods.
requirements: ["docker, for O(cluster)", "kubernetes, for O(kubeconfig)", PyYAML]
options:
  cluster:
    description: Name of a cluster on the engine.
    type: str
  kubeconfig:
    description: Kubeconfig of any cluster, in place of O(cluster).
    type: path
  context:
    description: Context of O(kubeconfig). Defaults to its current one.
    type: str
  hosts:
    description: Maps each name to an IPv4 or IPv6 address, or a list of them. For O(state=absent) only names count.
    type: dict
    required: true
  state:
    description: Whether the names are to be there.
    type: str
    choices: [present, absent]
    default: present
  exclusive:
    description: Remove every other record that this module keeps, except the cluster's own names for the host.
    type: bool
    default: false
  wait:
    description:
      - Try the change on a spare CoreDNS pod and undo it if that fails, then return once every CoreDNS pod and the
        DNS Service give the names. A CoreDNS that does not reload by itself is always waited for.
      - With O(kubeconfig), this needs the rights to create pods and forward ports in C(kube-system).
    type: bool
    default: true
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Let pods find the registry
  evenkeel.kube.coredns_hosts:
    cluster: demo
    hosts:
      registry.example.com: 192.0.2.10
      dual.example.com: [192.0.2.11, "2001:db8::11"]
"""

RETURN = r"""
hosts:
  description: All the records that this module keeps in the cluster.
  returned: success
  type: dict
  sample: {registry.example.com: [192.0.2.10]}
cluster:
  description: The cluster afterwards, as M(evenkeel.kube.cluster) returns it.
  returned: success
  type: dict
steps:
  description: The steps taken, also on failure, or those planned in check mode.
  returned: always
  type: list
  elements: dict
  sample: [{action: write_records, node: null, seconds: 4.1}]
problems:
  description: What is wrong, each with C(code), C(severity), C(node), C(message), C(remedy), C(found) and C(needed).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.running import RUNTIME, run_module
from ..module_utils._runs.coredns_hosts import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str"},
            "kubeconfig": {"type": "path"},
            "context": {"type": "str"},
            "hosts": {"type": "dict", "required": True},
            "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
            "exclusive": {"type": "bool", "default": False},
            "wait": {"type": "bool", "default": True},
            "runtime": RUNTIME,
        },
        mutually_exclusive=[("cluster", "kubeconfig")],
        required_if=[("runtime", "container", ("cluster", "kubeconfig"), True)],
        required_by={"context": "kubeconfig"},
    )


if __name__ == "__main__":
    main()
