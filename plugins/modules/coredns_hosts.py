#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: coredns_hosts
short_description: Manage host records in a cluster's CoreDNS
description:
  - Makes host names resolve for the pods of a cluster, to addresses, to another host name or to a Service. Records
    survive restarts, and the addition or removal of nodes.
  - In a cluster in containers, the nodes resolve the names too, so that they can pull images by them.
  - If the Corefile imports the ConfigMap C(coredns-custom), the records are stored there. Otherwise they are stored in
    a marked section of the Corefile. The rest of both is left as it is.
  - The module finds the DNS port and the names of the ConfigMaps by reading the cluster's DNS Service and its pods.
requirements:
  - The Python package C(PyYAML)
  - The Python package C(docker), for a cluster in containers
  - The Python package C(kubernetes), for O(kubeconfig)
options:
  cluster:
    description: The name of a cluster on the Docker or Podman engine.
    type: str
  kubeconfig:
    description: The path of a kubeconfig for any Kubernetes cluster. Use it in place of O(cluster).
    type: path
  context:
    description: The context to use from O(kubeconfig). It defaults to the file's current context.
    type: str
  hosts:
    description:
      - A mapping from each name to an IPv4 or IPv6 address, to a list of addresses, or to one host name. Write a
        Service as C(NAME.NAMESPACE.svc).
      - A name matches only itself. A wildcard, such as C(*.apps.test), matches every name below C(apps.test).
      - With O(state=absent), only the names are used.
    type: dict
    required: true
  state:
    description: V(present) adds or updates the records, and V(absent) removes them.
    type: str
    choices: [present, absent]
    default: present
  exclusive:
    description:
      - Whether to remove all other records that this module manages. The names by which pods reach the host of a
        cluster in containers, such as C(host.evenkeel.internal), are kept.
    type: bool
    default: false
  nodes:
    description:
      - Whether the nodes resolve these names too, through their C(/etc/hosts). They never resolve wildcards. For a host
        name or a Service, they get the addresses that it has when the task runs.
      - It defaults to V(true) for a cluster in containers that O(cluster) names. With O(kubeconfig) or
        O(runtime=host), only pods get the names, and V(true) is refused.
    type: bool
    version_added: 0.3.0
  wait:
    description:
      - Whether to test the change on a temporary CoreDNS pod, and then wait until every CoreDNS pod and the DNS Service
        resolve the names. If the test fails, the change is undone.
      - If CoreDNS does not reload its configuration by itself, the task always tests and waits.
      - With O(kubeconfig), waiting needs permission to create pods and to forward ports in the namespace
        C(kube-system).
    type: bool
    default: true
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Make two host names resolve in pods and on nodes
  evenkeel.kube.coredns_hosts:
    cluster: demo
    hosts:
      registry.example.com: 192.0.2.10
      dual.example.com: [192.0.2.11, "2001:db8::11"]

- name: Point a whole domain at a Service, and a name at another host
  evenkeel.kube.coredns_hosts:
    cluster: demo
    hosts:
      "*.apps.test": traefik.kube-system.svc
      db.example.com: host.docker.internal
    nodes: false
"""

RETURN = r"""
hosts:
  description:
    - All records that this module manages in the cluster, as a mapping from each name to a list. That holds addresses,
      or one host name.
  returned: success
  type: dict
  sample: {registry.example.com: [192.0.2.10]}
node_hosts:
  description: The names that the nodes resolve too, as a mapping from each name to a list of addresses.
  returned: success, for a cluster in containers that O(cluster) names
  type: dict
  sample: {registry.example.com: [192.0.2.10]}
  version_added: 0.3.0
cluster:
  description:
    - The cluster after the task. Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster) of
      M(evenkeel.kube.cluster_info).
  returned: success
  type: dict
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
    - The fields of each entry are described under RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
  sample: [{action: write_records, node: null, seconds: 4.1}]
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
from ..module_utils._commands.coredns_hosts import run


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
            "nodes": {"type": "bool"},
            "wait": {"type": "bool", "default": True},
            "runtime": RUNTIME,
        },
        mutually_exclusive=[("cluster", "kubeconfig")],
        required_if=[("runtime", "container", ("cluster", "kubeconfig"), True)],
        required_by={"context": "kubeconfig"},
    )


if __name__ == "__main__":
    main()
