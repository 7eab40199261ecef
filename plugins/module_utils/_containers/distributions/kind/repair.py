"""Bringing etcd back after its members' addresses changed, or after it lost its majority."""

from __future__ import annotations

from urllib.parse import urlsplit

from ...._core.deadline import Deadline, NotYetError, attempt, in_parallel
from ...._core.errors import KubeError
from ...._kube.etcd.client import SNAPSHOT_AT_ONCE, Etcd, committed_entries
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster
from . import kubeadm
from . import node as kind_node
from .endpoint import reissue
from .joining import STOP_KUBERNETES
from .node import KUBERNETES, STATE

_MANIFEST = f"{KUBERNETES}/manifests/etcd.yaml"
_FORCE = ("--force-new-cluster", f"--{SNAPSHOT_AT_ONCE}")
_REDIRECT = """
old=$1 new=$2 verb=$3
set -- OUTPUT -t nat -p tcp -d "$old" --dport 2380 -j DNAT --to-destination "$new"
while iptables -w -D "$@" 2>/dev/null; do :; done
[ "$verb" = remove ] || iptables -w -I "$@"
"""
# Images before kind 0.30 leave a control plane's old address here, from Kubernetes 1.33 on.
_REPOINT_KUBELET = f"""
file={KUBERNETES}/kubelet.conf
if grep -Eq 'server: https://[0-9.]+:' $file && ! grep -Fq -e "//$1:" -e "//$2:" $file; then
  sed -i "s|server: https://.*|server: https://$1:6443|" $file
  systemctl restart kubelet
fi
"""
# The entrypoint writes NO_PROXY from the container's environment, which still names the old network.
_EXEMPT_FROM_PROXY = f"""
[ -n "$HTTP_PROXY$HTTPS_PROXY" ] || exit 0
case ",$NO_PROXY," in *",$1,"*) exit 0 ;; esac
drop_in=/etc/systemd/system.conf.d/zz-evenkeel.conf
printf '[Manager]\\nDefaultEnvironment="NO_PROXY=%s,%s"\\n' "$1" "$NO_PROXY" > $drop_in
for file in {KUBERNETES}/manifests/kube-*.yaml; do
  [ ! -e "$file" ] || grep -Fq "$1," "$file" || sed -i "/name: no_proxy/I{{n;s|value: |value: $1,|}}" "$file"
done
systemctl daemon-reexec
systemctl restart containerd kubelet
"""
_COPY_ASIDE = f"""
mkdir -p {STATE}
cp -a /var/lib/etcd/member "$(mktemp -d "{STATE}/etcd-$(date -u +%Y%m%dT%H%M%SZ)-XXXX")"
sync
"""


def repair_addresses(cluster: Cluster) -> None:
    """Gives etcd's members their new peer URLs, without rebuilding or losing data.

    etcd can only change a peer URL with a quorum, which members that moved cannot form. So each one's traffic for an
    old address is redirected to the new one until the URLs are changed.
    """
    record, deadline = cluster.record, cluster.deadline
    members = record.control_plane_members
    running = list(cluster.services([node.name for node in record.nodes]))
    in_parallel(lambda name: cluster.machine(name).shell(_EXEMPT_FROM_PROXY, deadline, record.subnet), running)
    redirects = in_parallel(lambda node: _Redirects(cluster, node), members)
    etcd = cluster.etcd()

    def has_quorum() -> None:
        in_parallel(_Redirects.follow, redirects)
        store = etcd.observe(deadline)
        if not store.quorum:
            raise NotYetError(store.describe_quorum())

    deadline.poll(has_quorum, "etcd's quorum")
    for node in members:
        member = etcd.observe_when_stable(deadline).member_of(node)
        if member and member.peer_urls != (kubeadm.peer_url(node.address),):
            etcd.update(member.id, [kubeadm.peer_url(node.address)], deadline)
    in_parallel(_Redirects.close, redirects)


class _Redirects:
    """One member's iptables redirects. They follow its member list, which changes while it replays its log."""

    def __init__(self, cluster: Cluster, node: ContainerNode) -> None:
        self._cluster, self._node, self._machine = cluster, node, cluster.machine(node.name)
        self._machine.shell(_REPOINT_KUBELET, cluster.deadline, node.address, cluster.record.balancer_address)
        self._certified = node.address
        self._open: list[tuple[str, str]] = []

    def follow(self) -> None:
        node, machine, deadline = self._node, self._machine, self._cluster.deadline
        known = deadline.poll(self._known_addresses, f"etcd on {node.name}")
        if known[node.name] not in (node.address, self._certified):
            # Peers that still dial the old address check the certificate against it.
            configuration = kind_node.read_config(machine, deadline)["ClusterConfiguration"]
            local = {"peerCertSANs": [known[node.name]]}
            reissue(machine, ["etcd/server", "etcd/peer"], {**configuration, "etcd": {"local": local}}, deadline)
            self._certified = known[node.name]
        for other in self._cluster.record.control_planes:
            old = known.get(other.name, other.address)
            if other.name != node.name and old != other.address and (old, other.address) not in self._open:
                machine.shell(_REDIRECT, deadline, old, other.address, "add")
                self._open.append((old, other.address))

    def close(self) -> None:
        for old, new in self._open:
            self._machine.shell(_REDIRECT, self._cluster.deadline, old, new, "remove")

    def _known_addresses(self) -> dict[str, str]:
        gateway = kind_node.CurlGateway(self._machine)
        listed = attempt(lambda: gateway.members_without_quorum(self._cluster.deadline.within(5)))
        if not listed or not any(entry.get("name") == self._node.name for entry in listed):
            raise NotYetError("it is not running")
        return {entry.get("name", ""): urlsplit(entry["peerURLs"][0]).hostname or "" for entry in listed}


def progress(machine: Machine, deadline: Deadline) -> int | None:
    done = machine.run(
        ["curl", "-fsS", "--noproxy", "*", "-m", "5", "http://localhost:2381/metrics"], deadline, check=False
    )
    return committed_entries(done.text)


def rebuild(cluster: Cluster, node: ContainerNode) -> None:
    machine, deadline = cluster.machine(node.name), cluster.deadline
    for other in cluster.record.control_planes:
        if other.name != node.name and cluster.machine(other.name).inspect(deadline):
            # Without its manifest it cannot form a second cluster with a member that turns up later.
            cluster.machine(other.name).shell(f"{STOP_KUBERNETES}\nrm -f {_MANIFEST}", deadline)
    manifest = machine.read(_MANIFEST, deadline)
    if manifest is None:
        raise KubeError(f"{node.name} has no {_MANIFEST}.")
    pod = kubeadm.load(manifest)["Pod"]
    container = pod["spec"]["containers"][0]
    command = [word for word in container["command"] if word not in _FORCE]
    etcd = Etcd([kind_node.CurlGateway(machine)])
    # The API server is restarted too: its caches may hold writes that the surviving member never got.
    for flags, preparation in ((_FORCE, _COPY_ASIDE), ((), "")):
        machine.shell(f"{STOP_KUBERNETES}\nwhile pgrep -x etcd; do sleep 0.1; done\n{preparation}", deadline)
        container["command"] = [*command, *flags]
        machine.write(_MANIFEST, kubeadm.dump([pod]), deadline)
        machine.shell("systemctl start kubelet", deadline)
        deadline.poll(lambda: etcd.check_alone(deadline), f"etcd on {node.name}")
