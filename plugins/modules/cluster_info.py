#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_info
short_description: Describe clusters, their health and their problems
description:
  - Describes one cluster on the engine, all of them, or any cluster that a kubeconfig leads to.
  - A cluster that is missing or unhealthy does not fail the task.
requirements: ["docker, for clusters on an engine", "kubernetes, for O(kubeconfig)", "jmespath, for O(query)", PyYAML]
options:
  cluster:
    description: Name of the cluster. With neither this nor O(kubeconfig), all on the engine are returned.
    type: str
  kubeconfig:
    description: Kubeconfig of any cluster, in place of O(cluster).
    type: path
  context:
    description: Context of O(kubeconfig). Defaults to its current one.
    type: str
  query:
    description: JMESPath expression over RV(cluster), RV(clusters) and RV(problems), answered in RV(result).
    type: str
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: List the nodes that are not ready
  evenkeel.kube.cluster_info:
    cluster: demo
    query: cluster.nodes[?!ready].name
  register: unready
"""

RETURN = r"""
cluster:
  description: The cluster, as M(evenkeel.kube.cluster) returns it.
  returned: when O(cluster) or O(kubeconfig) is given
  type: dict
clusters:
  description: Every cluster on the engine, each with its own C(problems).
  returned: when neither is given
  type: list
  elements: dict
result:
  description: The answer to O(query).
  returned: when O(query) is given
  type: raw
problems:
  description: What is wrong, each with C(code), C(severity), C(node), C(message), C(remedy), C(found) and C(needed).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.running import RUNTIME, run_module
from ..module_utils._runs.cluster_info import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str"},
            "kubeconfig": {"type": "path"},
            "context": {"type": "str"},
            "query": {"type": "str"},
            "runtime": RUNTIME,
        },
        mutually_exclusive=[("cluster", "kubeconfig")],
        required_by={"context": "kubeconfig"},
    )


if __name__ == "__main__":
    main()
