#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster_info
short_description: Get the state, health and problems of Kubernetes clusters
description:
  - Returns information about one cluster in containers, about all clusters on a Docker or Podman engine, or about any
    cluster for which you have a kubeconfig. It changes nothing.
  - A cluster that is missing or unhealthy does not fail the task. Check RV(cluster.state) and RV(cluster.healthy).
requirements:
  - The Python package C(PyYAML)
  - The Python package C(docker), for a cluster in containers
  - The Python package C(kubernetes), for O(kubeconfig)
  - The Python package C(jmespath), for O(query)
options:
  cluster:
    description:
      - The name of the cluster. If you give neither this option nor O(kubeconfig), all clusters on the container engine
        are returned.
    type: str
  kubeconfig:
    description: The path of a kubeconfig for any Kubernetes cluster. Use it in place of O(cluster).
    type: path
  context:
    description: The context to use from O(kubeconfig). It defaults to the file's current context.
    type: str
  query:
    description:
      - A JMESPath expression that can refer to RV(cluster), RV(clusters) and RV(problems). Its value is returned as
        RV(result).
    type: str
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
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
  description:
    - The cluster. The other modules and the roles return a cluster in the same form.
    - Every field is always present. A field that is unknown, or that does not apply to this type of cluster, is null or
      an empty list.
  returned: when O(cluster) or O(kubeconfig) is given, or O(runtime=host)
  type: dict
  contains:
    name:
      description:
        - The name of the cluster. With O(kubeconfig), it is the name of the context. On a host with no cluster, it is
          the value of O(cluster).
      returned: always
      type: str
      sample: demo
    distribution:
      description:
        - The distribution, which is V(kind), V(k3s) or V(microk8s). It is null with O(kubeconfig), and on a host with
          no cluster.
      returned: always
      type: str
      sample: kind
    state:
      description:
        - V(started) means that all of the cluster is running, V(stopped) that all of it is stopped, and V(absent) that
          it does not exist.
        - V(partial) means anything in between, such as a cluster with one stopped node. With O(kubeconfig), it means
          that the API does not answer or lists no nodes.
      returned: always
      type: str
      sample: started
    healthy:
      description: Whether the cluster is started and has no problem with the severity V(error).
      returned: always
      type: bool
    engine:
      description: The URL of the Docker or Podman API. It is null unless the cluster was found on a container engine.
      returned: always
      type: str
      sample: unix:///var/run/docker.sock
    api_url:
      description:
        - The URL of the Kubernetes API. It is null if the cluster does not exist, and when a module runs on a worker
          with O(runtime=host).
      returned: always
      type: str
      sample: https://127.0.0.1:21233
    kubeconfig:
      description:
        - The path of the kubeconfig that holds the cluster. It is null if there is none, and with O(runtime=host).
      returned: always
      type: str
      sample: /home/me/.kube/evenkeel/demo.yaml
    image:
      description: The container image of the nodes, for a cluster in containers.
      returned: always
      type: str
      sample: kindest/node:v1.34.0
    network:
      description: The name of the container network, for a cluster in containers.
      returned: always
      type: str
      sample: evenkeel-demo
    subnet:
      description: The IPv4 range of the container network, for a cluster in containers.
      returned: always
      type: str
      sample: 172.30.0.0/24
    ports:
      description: The ports that a cluster in containers publishes, apart from that of the API.
      returned: always
      type: list
      elements: str
      sample: ["127.0.0.1:8080:30080/tcp"]
    registry:
      description: The cluster's local image registry. It is null if the cluster has none.
      returned: always
      type: dict
      contains:
        name:
          description: The name of the registry's container.
          returned: always
          type: str
          sample: demo-registry
        host:
          description: The host and port to use in image names, both to push from the engine's host and in pod specs.
          returned: always
          type: str
          sample: localhost:5001
        cluster_host:
          description: The host and port at which the registry is reached from the cluster's network.
          returned: always
          type: str
          sample: demo-registry:5001
        address:
          description: The IP address of the registry on the cluster's network.
          returned: always
          type: str
          sample: 172.30.0.3
        state:
          description: The state of the registry's container, with the same values as RV(cluster.nodes[].state).
          returned: always
          type: str
          sample: started
    nodes:
      description: The nodes of the cluster.
      returned: always
      type: list
      elements: dict
      contains:
        name:
          description: The name of the Kubernetes Node.
          returned: always
          type: str
          sample: demo-control-plane
        role:
          description: The role of the node, which is V(control_plane) or V(worker).
          returned: always
          type: str
          sample: control_plane
        address:
          description: The IP address of the node, or null if it is unknown.
          returned: always
          type: str
          sample: 172.30.0.10
        state:
          description:
            - For a container, it is V(started), V(stopped), V(paused), V(restarting) after a crash, or V(absent) if the
              container is gone. For a host, it is V(started) or V(stopped).
            - It is null for a node that is known only from the Kubernetes API.
          returned: always
          type: str
          sample: started
        ready:
          description: Whether the Node is ready. It is V(false) if the Kubernetes API does not answer.
          returned: always
          type: bool
        version:
          description: The version of the node's kubelet, or null if it is unknown.
          returned: always
          type: str
          sample: v1.34.0
    datastore:
      description: The database in which Kubernetes stores its objects.
      returned: always
      type: dict
      contains:
        type:
          description:
            - The type of the datastore, which is V(etcd), V(sqlite), V(dqlite) or V(external). It is null with
              O(kubeconfig), and when a module runs on a worker with O(runtime=host).
          returned: always
          type: str
          sample: etcd
        quorum:
          description:
            - Whether a majority of the voting members is healthy. It is null whenever RV(cluster.datastore.type) is
              null or V(external).
          returned: always
          type: bool
        members:
          description:
            - The members of the datastore. The list is empty for SQLite and an external datastore, and if no member
              answers.
          returned: always
          type: list
          elements: dict
          contains:
            id:
              description: The ID of the member, in hexadecimal.
              returned: always
              type: str
              sample: 8e9e05c52164694d
            name:
              description: The name of the member. It is empty until the member first starts.
              returned: always
              type: str
              sample: demo-control-plane
            learner:
              description:
                - Whether the member has no vote. In etcd, this is a member that has not been promoted yet. In dqlite,
                  it is normal for all but three members.
              returned: always
              type: bool
            leader:
              description: Whether the member is the leader.
              returned: always
              type: bool
            healthy:
              description: Whether the member passed its health check.
              returned: always
              type: bool
            started:
              description: Whether the member has ever started. It stays V(true) while the member is down.
              returned: always
              type: bool
            peer_urls:
              description: The URLs at which the other members reach this one.
              returned: always
              type: list
              elements: str
              sample: ["https://172.30.0.10:2380"]
    certificates:
      description: The certificates that could be read on the nodes, sorted so that the first to expire comes first.
      returned: always
      type: list
      elements: dict
      contains:
        node:
          description: The name of the node that holds the certificate.
          returned: always
          type: str
          sample: demo-control-plane
        name:
          description: The name of the certificate, such as V(apiserver) or V(ca).
          returned: always
          type: str
        authority:
          description: Whether it is the certificate of a certificate authority (CA).
          returned: always
          type: bool
        expires:
          description: The time at which the certificate expires, in UTC.
          returned: always
          type: str
          sample: "2027-03-01T12:00:00Z"
        days_left:
          description: The number of whole days until the certificate expires. It is negative once it has expired.
          returned: always
          type: int
          sample: 364
clusters:
  description:
    - All clusters on the container engine. Each has the same fields as RV(cluster), and also the following one.
  returned: when neither O(cluster) nor O(kubeconfig) is given, and O(runtime=container)
  type: list
  elements: dict
  contains:
    problems:
      description: The problems of this cluster. Each has the same fields as RV(problems).
      returned: always
      type: list
      elements: dict
result:
  description: The value of the expression in O(query).
  returned: when O(query) is given
  type: raw
problems:
  description: What is wrong with the cluster. The other modules and the roles return problems in the same form.
  returned: always
  type: list
  elements: dict
  contains:
    code:
      description: A fixed name for the type of problem. The manual's page on troubleshooting explains every code.
      returned: always
      type: str
      sample: node_stopped
    severity:
      description: V(error) is a problem that makes the cluster unhealthy or stops a task. V(warning) does neither.
      returned: always
      type: str
      sample: error
    node:
      description: The name of the node that has the problem. It is null if the problem does not concern a single node.
      returned: always
      type: str
      sample: demo-worker
    message:
      description: What is wrong, in words.
      returned: always
      type: str
    remedy:
      description: What you can do about it.
      returned: always
      type: str
    found:
      description:
        - The number or string that a check found, such as the current value of a kernel limit. It is null for most
          problems.
      returned: always
      type: raw
    needed:
      description:
        - The number or string that the check needs in place of RV(problems[].found). It is null for most problems.
      returned: always
      type: raw
steps:
  description:
    - The list is always empty, because this module changes nothing. The steps of other modules are described under
      RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.run_module import RUNTIME, run_module
from ..module_utils._commands.cluster_info import run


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
