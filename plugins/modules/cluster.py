#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster
short_description: Create, start, stop, heal, scale and remove a Kubernetes cluster in containers
description:
  - Manages a kind or k3s cluster whose nodes are containers. The module talks to the API of the container engine, which
    is Docker or Podman.
  - It does not need the programs C(kind) or C(k3d), and it can manage clusters that they created.
  - If you leave an option out, an existing cluster keeps its current setting. If a change would mean rebuilding the
    cluster, the task fails before it changes anything.
  - The kubeconfig is written to C(~/.kube/evenkeel/NAME.yaml), unless you set O(kubeconfig).
requirements:
  - The Python packages C(docker) and C(PyYAML)
options:
  name:
    description:
      - The name of the cluster. It may contain lower-case letters, digits and C(-).
      - It is required unless you give O(config). With O(config), it defaults to the name in that file, and otherwise to
        V(kind) or V(k3s-default).
    type: str
  config:
    description:
      - A configuration file of kind (C(kind.x-k8s.io/v1alpha4)) or of k3d (C(k3d.io/v1alpha2) to C(v1alpha5)). Give the
        path of a file on the host that runs the task, the file's text, or a mapping.
      - The file decides the distribution. The task's other options take precedence over its settings.
      - An unknown field fails the task. A field that has no effect, or a patch that matches nothing, causes a warning.
      - Ports in the file listen on the loopback address, unless the file gives another address.
      - In a k3d file, C($VAR) is replaced with the value from the task's environment.
      - JSON 6902 patches need the Python package C(jsonpatch), and containerd patches need C(tomlkit).
      - On kind, O(registries) needs C(tomlkit) too.
    type: raw
    version_added: 0.2.0
  distribution:
    description:
      - The Kubernetes distribution. It defaults to that of O(config), then to that of the existing cluster, and
        otherwise to V(kind).
    type: str
    choices: [kind, k3s]
  state:
    description:
      - V(started) creates the cluster if it does not exist, and starts or repairs whatever is down.
      - V(present) does the same, but leaves a stopped cluster stopped.
      - V(stopped) stops the cluster's containers and keeps their data.
      - V(restarted) restarts the cluster, and always reports a change. If etcd has quorum and at least three voting
        members, the control planes restart one at a time.
      - V(absent) removes the cluster with all its data.
    type: str
    choices: [started, present, stopped, restarted, absent]
    default: started
  create:
    description:
      - Whether to create the cluster if it does not exist. With V(false), a missing cluster fails the task, unless
        O(state=absent).
    type: bool
    default: true
    version_added: 0.2.0
  control_planes:
    description:
      - The number of control planes, from 1 to 9. A new cluster gets one by default.
      - Nodes that you added with M(evenkeel.kube.node) are not counted.
    type: int
    aliases: [servers]
  workers:
    description: The number of workers. A new cluster gets none by default, and then runs pods on its control planes.
    type: int
    aliases: [agents]
  version:
    description:
      - The Kubernetes version, which selects an official node image. Put it in quotes, so that YAML does not read it as
        a number.
      - For kind, write for example V("1.34") or V("1.34.0"). For k3s, write V("1.35.5") or V("1.35.5+k3s1").
      - A later version, or a different O(image), upgrades an existing cluster in place. One upgrade can advance by at
        most one minor version.
    type: str
  image:
    description:
      - The container image of the nodes. It defaults to E(EVENKEEL_KIND_IMAGE) or E(EVENKEEL_K3S_IMAGE), and otherwise
        to the official image for O(version).
    type: str
  balancer_image:
    description:
      - The HAProxy image for the load balancer in front of the nodes. It defaults to E(EVENKEEL_BALANCER_IMAGE), and
        otherwise to the official image.
    type: str
  subnet:
    description:
      - The IPv4 range of the cluster's container network. By default a free range is chosen. It cannot change after the
        cluster is created.
    type: str
  network:
    description:
      - The name of an existing network of the engine, such as one that Compose made, which the nodes join besides the
        cluster's own. Pods then reach the containers on it by name.
      - You can change it later. V("") takes the nodes off it. The task never creates or removes that network.
    type: str
    version_added: 0.3.0
  api_address:
    description:
      - The address on the engine's host where the Kubernetes API listens. It defaults to the loopback address, or to
        all addresses if the engine is on another machine. It cannot change after the cluster is created.
    type: str
  api_port:
    description:
      - The port on the engine's host where the Kubernetes API listens. By default a free port is chosen. It cannot
        change after the cluster is created.
    type: int
  tls_sans:
    description: Extra host names and IP addresses for the API server's certificate.
    type: list
    elements: str
  ports:
    description:
      - Ports of the nodes to publish on the engine's host. They listen on the loopback address, unless you give
        another.
      - Each entry is a string C("[ADDRESS:]HOST_PORT:PORT[/PROTOCOL]"), or a mapping with the keys C(host_port),
        C(container_port), C(protocol), C(address) and C(node).
      - C(node) selects the nodes. It is V(all), V(control_plane), V(worker) or the name of a node.
      - TCP ports go through the load balancer, and change without a restart. For a change of UDP ports, SCTP ports or
        ports for a single node, that node gets a new container with its data.
    type: list
    elements: raw
  mounts:
    description:
      - Paths on the engine's host, or named volumes, to mount into the nodes. For a change, the nodes get new
        containers with their data, one at a time.
      - Each entry is a string C("SOURCE:TARGET[:OPTIONS]"), or a mapping with the keys C(source), C(target),
        C(read_only), C(options) and C(node).
      - If the source of a writable mount does not exist, it is created as a folder, owned by the task's user, when the
        first node that mounts it is created.
      - The task fails if the source of a read-only mount is missing, if a source has disappeared since the node was
        created, or if a source is missing on a remote engine's host.
    type: list
    elements: raw
  env:
    description:
      - Environment variables for the nodes. Their values are kept out of the results. For a change, the nodes get new
        containers with their data, one at a time.
      - E(HTTP_PROXY), E(HTTPS_PROXY) and E(NO_PROXY) default to their values in the task's environment.
    type: dict
  k3s_config:
    description:
      - Settings for k3s, with the names of its command-line flags as keys.
      - Settings under the key C(servers) or C(agents) apply only to those nodes. Settings under C(all), or at the top
        level, apply to every node that has such a setting.
      - A change restarts the affected nodes one at a time. If a setting cannot change on an existing cluster, the task
        fails and names it.
    type: dict
  registries:
    description:
      - The registries that the nodes pull images from.
      - The keys C(mirrors) and C(configs) have the format of k3s's C(registries.yaml), also for kind. In addition,
        C(tls) accepts C(ca), C(cert) and C(key) as PEM text.
      - The files named by C(ca_file), C(cert_file) and C(key_file) are read on the host that runs the task, unless a
        mount already provides them to the nodes.
      - The key C(local) runs a registry container, which both this machine and the nodes reach as C(localhost:PORT).
        Set it to V(true), or to a mapping with the keys C(name), C(port), C(address), C(container_port), C(image),
        C(volumes) and C(proxy). The image defaults to E(EVENKEEL_REGISTRY_IMAGE), and otherwise to the official one.
      - The key C(use) lists existing registry containers to attach to the cluster.
      - You can change this option on a running cluster; k3s nodes then restart one at a time. The new value replaces
        the old one, so whatever it leaves out is removed.
    type: dict
    version_added: 0.2.0
  manifests:
    description:
      - Kubernetes objects to apply, such as an ingress controller or a network plugin. Each entry is the path of a file
        or a folder on the host that runs the task, YAML text, or a mapping. Give text inside a list.
      - A folder stands for the files in it and below it that end in C(.yaml), C(.yml) or C(.json).
      - The objects that differ from the cluster's are applied on the server's side. With O(wait), the task then waits
        until their workloads are ready.
      - An object that you take out of the option stays in the cluster.
    type: list
    elements: raw
    version_added: 0.3.0
  kubeconfig:
    description:
      - The path to write the kubeconfig to. It defaults to the file that already holds the cluster's kubeconfig, and
        otherwise to C(~/.kube/evenkeel/NAME.yaml).
    type: path
  merge_kubeconfig:
    description:
      - Whether the file at O(kubeconfig) may also hold other clusters. Their entries are kept.
      - If O(kubeconfig) is not set, V(true) also adds the cluster to the kubeconfig that kubectl reads by default.
      - It defaults to the setting in a k3d O(config), and otherwise to V(false).
    type: bool
  wait:
    description:
      - Whether to wait until the nodes that the task acted on are ready, and pods can run and resolve names.
      - If the cluster is still unhealthy after that, the task fails, unless O(ignore_problems) lists the codes of its
        problems.
      - It defaults to the setting in a k3d O(config), and otherwise to V(true).
    type: bool
    default: null
  upgrade_batch:
    description: The number of workers that are upgraded at the same time.
    type: int
    default: 1
    version_added: 0.2.0
  upgrade_snapshots:
    description:
      - The folder for the snapshot that is taken before an upgrade. It defaults to C(~/.kube/evenkeel/snapshots).
    type: path
    version_added: 0.2.0
  recover:
    description:
      - Whether to rebuild etcd if it has permanently lost a majority of its members. The data is first copied to a safe
        place, and etcd is then rebuilt from the member with the most recent data.
      - It also recreates node containers that were deleted, if their volumes still exist.
      - It has no effect on a cluster that can start normally.
    type: bool
    default: false
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
  - evenkeel.kube.shared.node_changes
  - evenkeel.kube.shared.raise_limits
  - evenkeel.kube.shared.ignore_problems
"""

EXAMPLES = r"""
- name: Create a cluster with five nodes, or start it if it exists
  evenkeel.kube.cluster:
    name: demo
    control_planes: 3
    workers: 2
    ports: ["8080:30080"]
  register: demo

- name: Create a k3s cluster without the Traefik ingress controller
  evenkeel.kube.cluster:
    name: edge
    distribution: k3s
    servers: 3
    k3s_config:
      disable: [traefik]
      agents:
        kubelet-arg: [max-pods=50]

- name: Create a cluster from a kind or k3d file, and override its number of workers
  evenkeel.kube.cluster:
    config: "{{ playbook_dir }}/kind.yaml"
    workers: 3

- name: Stop a cluster and keep its data
  evenkeel.kube.cluster:
    name: demo
    state: stopped
"""

RETURN = r"""
cluster:
  description:
    - The cluster after the task. In check mode, it is the cluster as it is now.
    - Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster) of M(evenkeel.kube.cluster_info).
  returned: success
  type: dict
  sample:
    name: demo
    distribution: kind
    state: started
    healthy: true
    engine: unix:///var/run/docker.sock
    api_url: https://127.0.0.1:21233
    kubeconfig: /home/me/.kube/evenkeel/demo.yaml
    image: kindest/node:v1.34.0
    network: evenkeel-demo
    subnet: 172.30.0.0/24
    ports: ["127.0.0.1:8080:30080/tcp"]
    registry:
      host: localhost:5001
      cluster_host: demo-registry:5001
      name: demo-registry
      address: 172.30.0.3
      state: started
    nodes:
      - name: demo-control-plane
        role: control_plane
        address: 172.30.0.10
        state: started
        ready: true
        version: v1.34.0
    datastore:
      type: etcd
      quorum: true
      members:
        - id: 8e9e05c52164694d
          name: demo-control-plane
          learner: false
          leader: true
          healthy: true
          started: true
          peer_urls: ["https://172.30.0.10:2380"]
    certificates:
      - node: demo-control-plane
        name: apiserver
        authority: false
        expires: "2027-03-01T12:00:00Z"
        days_left: 364
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
  returned: always
  type: list
  elements: dict
  sample: [{action: join, node: demo-worker, seconds: 4.1}]
  contains:
    action:
      description: The name of the step, such as V(create), V(start) or V(join).
      returned: always
      type: str
    node:
      description:
        - The name of the node or other container that the step acted on. It is null for a step that concerns the whole
          cluster.
      returned: always
      type: str
    subject:
      description: What else the step acted on, such as an image, a file or an etcd member.
      returned: when the step has one
      type: str
    seconds:
      description: How long the step took, in seconds. It is 0 in check mode.
      returned: always
      type: float
    failed:
      description: It is V(true) for a step that failed, and is left out for the others.
      returned: when the step failed
      type: bool
problems:
  description:
    - What is wrong with the cluster, or why the task refused to act.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.run_module import IGNORE_PROBLEMS, NODE_CHANGES, RAISE_LIMITS, STATE, run_module
from ..module_utils._commands.cluster import run


def main() -> None:
    run_module(
        run,
        {
            "name": {"type": "str"},
            "config": {"type": "raw"},
            "distribution": {"type": "str", "choices": ["kind", "k3s"]},
            "state": STATE,
            "create": {"type": "bool", "default": True},
            "control_planes": {"type": "int", "aliases": ["servers"]},
            "workers": {"type": "int", "aliases": ["agents"]},
            "version": {"type": "str"},
            "image": {"type": "str"},
            "balancer_image": {"type": "str"},
            "subnet": {"type": "str"},
            "network": {"type": "str"},
            "api_address": {"type": "str"},
            "api_port": {"type": "int"},
            "tls_sans": {"type": "list", "elements": "str"},
            "ports": {"type": "list", "elements": "raw"},
            "mounts": {"type": "list", "elements": "raw"},
            "env": {"type": "dict"},
            "k3s_config": {"type": "dict"},
            "registries": {"type": "dict"},
            "manifests": {"type": "list", "elements": "raw"},
            "kubeconfig": {"type": "path"},
            "merge_kubeconfig": {"type": "bool"},
            "upgrade_batch": {"type": "int", "default": 1},
            "upgrade_snapshots": {"type": "path"},
            "recover": {"type": "bool", "default": False},
            **NODE_CHANGES,
            **RAISE_LIMITS,
            **IGNORE_PROBLEMS,
            # No default, so that a config's is heard.
            "wait": {"type": "bool"},
        },
        sensitive=("config", "env", "k3s_config", "manifests", "registries"),
        required_one_of=[("name", "config")],
    )


if __name__ == "__main__":
    main()
