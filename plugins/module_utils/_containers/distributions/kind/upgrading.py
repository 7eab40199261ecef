"""Upgrading nodes inside their containers, with the programs and pod images of another node image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ...._core.deadline import in_parallel
from ...._core.errors import KubeError
from ...._kube.api import SYSTEM, SYSTEM_APPS, Object
from ...._kube.dns.upgrade import keeping_records
from ...._kube.rollouts import await_rollouts
from ...._model.snapshots import check_room
from ...engine import host_probe
from ...engine.files import free_space
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster
from ..images import refuses_cgroup_v1
from . import addons, kubeadm
from . import node as kind_node
from .bootstrap import annotate_once_registered
from .joining import live_configuration
from .node import CONFIG, STATE

_STAGE = f"{STATE}/upgrade"
# The file that is copied, the store that it is imported into, and the layers once they are unpacked.
_COPIES = 4
# An image's store can only be read through containerd. Its own build starts one this way too.
_EXPORT = """
mkdir /stage; cd /stage
cp -r /usr/bin/kubeadm /usr/bin/kubelet /usr/bin/kubectl /kind/version /kind/manifests .
containerd >/containerd.log 2>&1 &
until ctr --connect-timeout 1s version >/dev/null 2>&1; do
  kill -0 $! || { tail -n 5 /containerd.log >&2; exit 1; }
  sleep 0.1
done
local=$(ctr images export --help | grep -ow -m 1 -e --local) || true
ctr -n k8s.io images export $local images.tar $(ctr -n k8s.io images list -q | grep -v -e ^sha256: -e ^import-)
du -sk . | cut -f 1
"""
_DELIVER = 'rm -rf "$1"; mkdir -p "${1%/*}"; cp -r /stage "$1"'
_IMPORT = f"""
cd {_STAGE}
ctr -n k8s.io images import --no-unpack images.tar >/dev/null
rm images.tar
printf %s "$1" > image
sync -f .
"""
_INSTALL = f'for name; do install "{_STAGE}/$name" "/usr/bin/$name.new"; mv "/usr/bin/$name.new" "/usr/bin/$name"; done'
# A new kubelet may replace the static pods some seconds after it starts. The waits that follow would pass on the old
# ones, and the next control plane could go down beside this one. So these two never outlive the old kubelet.
_RESTARTED = ("kube-apiserver", "etcd")
# kubeadm's checks are of hosts that are not containers, and of a health that we have just waited for.
_UNCHECKED = "--ignore-preflight-errors=all"
_ANY_RELEASE = ("--yes", "--allow-experimental-upgrades", "--allow-release-candidate-upgrades")


def stage(cluster: Cluster, nodes: Sequence[ContainerNode]) -> None:
    """Copies the new image's programs and pod images into the nodes.

    One container of that image writes straight into the nodes' volumes, so nothing crosses the network.
    """
    image, deadline, engine = cluster.record.upgrading_to, cluster.deadline, cluster.engine
    machines = [cluster.machine(node.name) for node in nodes]
    lacking = [machine for machine in machines if machine.read(f"{_STAGE}/image", deadline) != image.encode()]
    if not lacking:
        return
    host: dict[str, Any] = {
        "Binds": [f"{_volume(cluster, machine)}:/nodes/{machine.name}/var" for machine in lacking],
        "NetworkMode": "none",
        "SecurityOpt": ["label=disable"],
        **({"UsernsMode": "host"} if engine.facts.remaps_users else {}),
    }
    lifetime = [str(int(deadline.remaining) + 1)]
    with host_probe.probe(engine, cluster.record.name, image, deadline, HostConfig=host, Cmd=lifetime) as source:
        source.start(deadline)
        size = int(source.shell(_EXPORT, deadline).text) * 1024
        check_room("The engine's disk", free_space(lacking[0], "/var", deadline), size * _COPIES * len(lacking))
        in_parallel(lambda machine: source.shell(_DELIVER, deadline, f"/nodes/{machine.name}{_STAGE}"), lacking)
    in_parallel(lambda machine: machine.shell(_IMPORT, deadline, image), lacking)


def upgrade(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    version = machine.run(["cat", f"{_STAGE}/version"], deadline).text.strip()
    documents = kind_node.read_config(machine, deadline)
    patches = documents["InitConfiguration"].get("patches", {}).get("directory")
    flags = [_UNCHECKED, *([f"--patches={patches}"] if patches else [])]
    first = not cluster.record.upgraded
    if first and cluster.engine.facts.cgroup_version == 1 and refuses_cgroup_v1(version):
        cluster.api().update(f"{SYSTEM}/configmaps/kubelet-config", _allow_cgroup_v1, deadline)
    machine.shell(_INSTALL, deadline, "kubeadm")
    command = ["upgrade", *(("apply", version, *_ANY_RELEASE) if first else ("node",)), *flags]
    if node.is_control_plane:
        with keeping_records(cluster.api, deadline):
            kind_node.run_kubeadm(machine, command, deadline)
    else:
        kind_node.run_kubeadm(machine, command, deadline)
    if not kubeadm.annotates(version):
        annotate_once_registered(cluster.api(), node.name, deadline)
    # While this kubeadm still reads the old API version, which a later one will not.
    migrated = kubeadm.load(machine.run(["kubeadm", "config", "migrate", "--old-config", CONFIG], deadline).stdout)
    migrated["InitConfiguration"].pop("bootstrapTokens", None)
    migrated["ClusterConfiguration"]["kubernetesVersion"] = version
    kind_node.write_config(machine, list({**documents, **migrated}.values()), deadline)
    machine.shell(_INSTALL, deadline, "kubelet", "kubectl")
    machine.run(["cp", "-r", f"{_STAGE}/manifests", f"{_STAGE}/version", "/kind/"], deadline)
    kind_node.restart_kubelet(machine, deadline, killing=_RESTARTED if node.is_control_plane else ())


def finish(cluster: Cluster) -> None:
    """Moves kindnet to the new image's version, which is the only one that a new node will hold."""
    kube, deadline = cluster.api(), cluster.deadline
    if kube.get(f"{SYSTEM_APPS}/daemonsets/kindnet", deadline):
        live = live_configuration(kube, deadline)
        addons.apply_network(cluster, kube.machine, live["networking"]["podSubnet"], live["controlPlaneEndpoint"])
    await_rollouts(kube, ("daemonsets/kube-proxy", "daemonsets/kindnet", "deployments/coredns"), deadline)
    in_parallel(lambda node: cluster.machine(node.name).run(["rm", "-rf", _STAGE], deadline), cluster.record.nodes)


def _allow_cgroup_v1(config_map: Object) -> None:
    kubelet = kubeadm.load(config_map["data"]["kubelet"])["KubeletConfiguration"]
    config_map["data"]["kubelet"] = kubeadm.dump([{**kubelet, "failCgroupV1": False}]).decode()


def _volume(cluster: Cluster, machine: Machine) -> str:
    for mount in (machine.inspect(cluster.deadline) or {}).get("Mounts") or ():
        if mount["Destination"] == "/var":
            return str(mount.get("Name") or mount["Source"])
    raise KubeError(f"{machine.name} has no volume at /var.")
