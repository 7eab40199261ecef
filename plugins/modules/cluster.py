#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: cluster
short_description: Create, start, stop, heal, scale and remove a Kubernetes cluster in containers
description:
  - Manages a kind or k3s cluster through the API of Docker or Podman. It needs neither C(kind) nor C(k3d), and also
    manages clusters which those programs made.
  - An option that is left out leaves an existing cluster as it is. A change that would need a rebuild is refused.
requirements: [docker, PyYAML]
options:
  name:
    description:
      - Name of the cluster, of lower-case letters, digits and C(-).
      - Required without O(config). With it, defaults to the name in there, else V(kind) or V(k3s-default).
    type: str
  config:
    description:
      - A config of kind (C(kind.x-k8s.io/v1alpha4)) or of k3d (C(k3d.io/v1alpha2) to C(v1alpha5)), as the path of a
        file on the task's host, as its text, or as a mapping. In k3d's, C($VAR) comes from the task's environment.
      - It gives the distribution. The task's other options win over it.
      - An unknown field is refused. A field that has no effect, or a patch that matches nothing, is named in a warning.
      - Its ports listen on loopback unless it gives an address.
      - Its JSON 6902 patches need the Python package C(jsonpatch), and its containerd patches C(tomlkit).
    type: raw
    version_added: 0.2.0
  distribution:
    description: Defaults to that of O(config), else that of the existing cluster, else V(kind).
    type: str
    choices: [kind, k3s]
  state:
    description:
      - V(started) creates the cluster if need be, and brings back whatever is down.
      - V(present) does the same, but leaves a stopped cluster stopped.
      - V(restarted) always changes. With three or more voters and quorum, it restarts control planes one at a time.
      - V(absent) removes the cluster with all its data.
    type: str
    choices: [started, present, stopped, restarted, absent]
    default: started
  create:
    description: With V(false), a cluster that does not exist is an error, unless O(state=absent).
    type: bool
    default: true
    version_added: 0.2.0
  control_planes:
    description: Number of control planes, from 1 to 9. A new cluster gets 1. Nodes added by name do not count.
    type: int
    aliases: [servers]
  workers:
    description: Number of workers. A new cluster gets none, and then runs pods on its control planes.
    type: int
    aliases: [agents]
  version:
    description:
      - Kubernetes version in quotes, which selects an official image.
      - For kind it is such as V("1.34") or V("1.34.0"); for k3s, V("1.35.5") or V("1.35.5+k3s1").
      - A later version, like another O(image), upgrades an existing cluster in place, by at most one minor version.
    type: str
  image:
    description: Node image. Defaults to E(EVENKEEL_KIND_IMAGE) or E(EVENKEEL_K3S_IMAGE), else to that of O(version).
    type: str
  balancer_image:
    description: HAProxy image. Defaults to E(EVENKEEL_BALANCER_IMAGE), else the official one.
    type: str
  subnet:
    description: IPv4 range of the cluster's network. Defaults to a free one. Fixed at creation.
    type: str
  api_address:
    description: Address of the engine's host on which the API listens. Defaults to loopback. Fixed at creation.
    type: str
  api_port:
    description: Port on which the API listens. Defaults to a free one. Fixed at creation.
    type: int
  tls_sans:
    description: More names and addresses for the API's certificate.
    type: list
    elements: str
  ports:
    description:
      - Ports to publish, on loopback unless an address is given. Each is C("[ADDRESS:]HOST_PORT:PORT[/PROTOCOL]"), or
        a mapping with C(host_port), C(container_port), C(protocol), C(address) and C(node).
      - C(node) is V(all), V(control_plane), V(worker) or a node's name.
      - TCP ports go through the balancer and can change. UDP, SCTP and ports for one node are fixed with that node.
    type: list
    elements: raw
  mounts:
    description:
      - Paths of the engine's host, or volumes, to mount. Each is C("SOURCE:TARGET[:OPTIONS]"), or a mapping with
        C(source), C(target), C(read_only), C(options) and C(node). Fixed on existing nodes.
      - A missing source of a writable mount is made as a folder of the task's user when its first node is created.
        A missing read-only source is refused, and so is one that has vanished since or that a remote engine lacks.
    type: list
    elements: raw
  env:
    description:
      - Environment of the nodes. Fixed at creation, and kept out of results.
      - E(HTTP_PROXY), E(HTTPS_PROXY) and E(NO_PROXY) default to the task's own.
    type: dict
  k3s_config:
    description:
      - Settings of k3s, by the names of its flags. Those under C(servers) or C(agents) are for these nodes only; those
        under C(all), or at the top, are for every node that has such a setting.
      - A change restarts the nodes concerned one at a time. A setting that cannot change is refused by name.
    type: dict
  registries:
    description:
      - Where nodes pull images from. C(mirrors) and C(configs) are as in k3s's C(registries.yaml), on kind too; C(tls)
        also takes C(ca), C(cert) and C(key) as PEM text.
      - C(ca_file), C(cert_file) and C(key_file) are read on the task's host, unless a mount gives them to the nodes.
      - C(local) is V(true), or a mapping with C(name), C(port), C(address), C(container_port), C(image), C(volumes) and
        C(proxy). It runs a registry that this machine and the nodes know as C(localhost:PORT), from
        E(EVENKEEL_REGISTRY_IMAGE) or the official image.
      - C(use) lists existing registry containers to attach.
      - It can change on a running cluster, where k3s's nodes restart one at a time. What it leaves out is removed.
    type: dict
    version_added: 0.2.0
  kubeconfig:
    description:
      - Where to write the kubeconfig. Defaults to where it already is, else C(~/.kube/evenkeel/NAME.yaml).
    type: path
  merge_kubeconfig:
    description:
      - Allow O(kubeconfig) to hold other clusters. Without O(kubeconfig), also put the cluster into the file that
        kubectl reads. Every other entry is kept.
      - Defaults to what a k3d O(config) says, else V(false).
    type: bool
  wait:
    description:
      - Return only once the nodes that were acted on are ready, and pods can run and resolve names.
      - The task then fails if it leaves the cluster unhealthy, unless O(ignore_problems) has the problems' codes.
      - Defaults to what a k3d O(config) says, else V(true).
    type: bool
    default: null
  upgrade_batch:
    description: How many workers an upgrade takes at once.
    type: int
    default: 1
    version_added: 0.2.0
  upgrade_snapshots:
    description: Folder for the snapshot that is taken before an upgrade. Defaults to C(~/.kube/evenkeel/snapshots).
    type: path
    version_added: 0.2.0
  recover:
    description:
      - If etcd has lost its majority for good, rebuild it from its most advanced member, after copying the data aside.
      - Also rebuilds containers around volumes that outlived them. It does nothing to a cluster that can start.
    type: bool
    default: false
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
  - evenkeel.kube.shared.node_changes
  - evenkeel.kube.shared.ignore_problems
"""

EXAMPLES = r"""
- name: Keep a cluster running
  evenkeel.kube.cluster:
    name: demo
    control_planes: 3
    workers: 2
    ports: ["8080:30080"]
  register: demo

- name: Keep a k3s cluster without its ingress controller
  evenkeel.kube.cluster:
    name: edge
    distribution: k3s
    servers: 3
    k3s_config:
      disable: [traefik]
      agents:
        kubelet-arg: [max-pods=50]

- name: Keep the cluster of a kind or k3d file, with more workers than it has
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
  description: The cluster afterwards. In check mode, as it is now.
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
steps:
  description: The steps taken, also on failure, or those planned in check mode.
  returned: always
  type: list
  elements: dict
  sample: [{action: join, node: demo-worker, seconds: 4.1}]
problems:
  description: What is wrong, each with C(code), C(severity), C(node), C(message), C(remedy), C(found) and C(needed).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.running import IGNORE_PROBLEMS, NODE_CHANGES, STATE, run_module
from ..module_utils._runs.cluster import run


def main() -> None:
    run_module(
        run,
        {
            "name": {"type": "str"},
            "config": {"type": "raw", "no_log": True},
            "distribution": {"type": "str", "choices": ["kind", "k3s"]},
            "state": STATE,
            "create": {"type": "bool", "default": True},
            "control_planes": {"type": "int", "aliases": ["servers"]},
            "workers": {"type": "int", "aliases": ["agents"]},
            "version": {"type": "str"},
            "image": {"type": "str"},
            "balancer_image": {"type": "str"},
            "subnet": {"type": "str"},
            "api_address": {"type": "str"},
            "api_port": {"type": "int"},
            "tls_sans": {"type": "list", "elements": "str"},
            "ports": {"type": "list", "elements": "raw"},
            "mounts": {"type": "list", "elements": "raw"},
            "env": {"type": "dict", "no_log": True},
            "k3s_config": {"type": "dict", "no_log": True},
            "registries": {"type": "dict", "no_log": True},
            "kubeconfig": {"type": "path"},
            "merge_kubeconfig": {"type": "bool"},
            "upgrade_batch": {"type": "int", "default": 1},
            "upgrade_snapshots": {"type": "path"},
            "recover": {"type": "bool", "default": False},
            **NODE_CHANGES,
            **IGNORE_PROBLEMS,
            # No default, so that a config's is heard.
            "wait": {"type": "bool"},
        },
        required_one_of=[("name", "config")],
    )


if __name__ == "__main__":
    main()
