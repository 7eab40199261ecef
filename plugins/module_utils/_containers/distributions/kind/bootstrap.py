"""Starting all of a new cluster's control planes together, on one static etcd cluster.

Every step can be run again after being cut short anywhere.
"""

from __future__ import annotations

import base64
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from ...._core.deadline import Deadline, NotYetError, in_parallel
from ...._core.names import host_and_port
from ...._core.ports import API_PORT
from ...._kube.api import SYSTEM, Kube
from ...._kube.nodes import NODES
from ...._model.node import Phase
from ...engine.machine import Machine
from ...model.record import ContainerNode
from ..base import Cluster
from . import addons, containerd, kubeadm, kubelet, tuning, unpacking
from . import node as kind_node
from .node import CAS, KUBERNETES, LEAVES, PKI, STATE

# What all control planes share, below PKI: the CAs, and the key pair that signs service accounts' tokens.
SHARED_KEYS = (*(f"{name}.{part}" for name in CAS for part in ("crt", "key")), "sa.key", "sa.pub")
# By name, so that nothing a user mounted here is touched.
_CLEAR_KUBECONFIGS = f"""
cd {KUBERNETES}
rm -f admin.conf super-admin.conf kubelet.conf bootstrap-kubelet.conf controller-manager.conf scheduler.conf
"""
CLEAR_IDENTITY = f"""{_CLEAR_KUBECONFIGS}
for leaf in {" ".join(LEAVES)}; do rm -f "pki/$leaf.crt" "pki/$leaf.key"; done
for file in {" ".join(SHARED_KEYS)}; do rm -f "pki/$file"; done
"""
_HAS_CA = f"{STATE}/has-authority"
_BOOTSTRAPPED = f"{STATE}/founded"
_FIRST_CONFIG = "/run/evenkeel/founding.conf"
# A scheduler that starts before the API has made its role is refused, and backs off for seconds.
# The kubelet ignores a manifest whose name begins with a dot.
_HOLD_SCHEDULER = f"cd {KUBERNETES}/manifests; mv kube-scheduler.yaml .kube-scheduler.yaml"
_START_SCHEDULER = f"""
cd {KUBERNETES}/manifests
[ ! -e .kube-scheduler.yaml ] || mv .kube-scheduler.yaml kube-scheduler.yaml
"""
EXCLUDED_FROM_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers"


def create_ca(cluster: Cluster, node: ContainerNode) -> None:
    """Creates the CAs, the service accounts' key pair and the node's own certificates, once."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    if not _exists(machine, _HAS_CA, deadline):
        for each in cluster.record.in_phase(Phase.BOOTSTRAPPING):
            unpacking.begin(cluster.machine(each.name), unpacking.CONTROL_PLANE, deadline)
        write_configs(cluster, node, cluster.record.in_phase(Phase.BOOTSTRAPPING))
        machine.shell(CLEAR_IDENTITY, deadline)
        kind_node.run_phases(machine, ["certs all"], deadline, _FIRST_CONFIG)
        # Tokens keep kubeadm's algorithm, the only one that some who check them know.
        machine.run(["rm", f"{PKI}/sa.key", f"{PKI}/sa.pub"], deadline)
        kind_node.run_phases(machine, ["certs all"], deadline)
        machine.write(_HAS_CA, b"", deadline)


def read_shared_keys(machine: Machine, deadline: Deadline) -> dict[str, bytes]:
    """Returns the files of SHARED_KEYS by their paths below /etc/kubernetes."""
    lines = machine.shell(f'cd {PKI}; for file; do base64 -w0 "$file"; echo; done', deadline, *SHARED_KEYS).text.split()
    return {f"pki/{name}": base64.b64decode(line) for name, line in zip(SHARED_KEYS, lines)}


def start_control_plane(cluster: Cluster, node: ContainerNode) -> None:
    """Writes the node's certificates, kubeconfigs and static pods, and starts its kubelet."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    if _exists(machine, _BOOTSTRAPPED, deadline):
        return
    together = cluster.record.in_phase(Phase.BOOTSTRAPPING)
    write_configs(cluster, node, together)
    containerd.patch_running(machine, cluster.record.config.cluster, deadline)
    if node != together[0]:
        issue_certificates(machine, read_shared_keys(cluster.machine(together[0].name), deadline), deadline)
    else:
        machine.shell(_CLEAR_KUBECONFIGS, deadline)
    write_control_plane(cluster, node)
    machine.shell(_HOLD_SCHEDULER, deadline)
    kind_node.run_phases(machine, ["kubelet-start"], deadline)
    machine.write(_BOOTSTRAPPED, b"", deadline)


def issue_certificates(machine: Machine, shared_keys: Mapping[str, bytes], deadline: Deadline) -> None:
    """Gives a new control plane the shared keys, and its own certificates from them."""
    machine.shell(CLEAR_IDENTITY, deadline)
    machine.put(KUBERNETES, shared_keys, deadline)
    kind_node.run_phases(machine, ["certs all"], deadline, _FIRST_CONFIG)


def write_control_plane(cluster: Cluster, node: ContainerNode) -> None:
    """Gives a new control plane that has its certificates all else that it needs before its kubelet starts."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    # The key that users are given has kubeadm's algorithm too.
    kind_node.run_phases(machine, ["kubeconfig admin"], deadline)
    kind_node.run_phases(machine, ["kubeconfig all", "etcd local", "control-plane all"], deadline, _FIRST_CONFIG)
    kubelet.prepare(machine, cluster.record.advertised(node), deadline)
    kubelet.self_sign(machine, deadline)
    # A kubelet waits ever longer between its tries at the API, so it starts only when that can soon be up.
    # One control plane has unpacked its images by the time that its kubelet needs them.
    if len(cluster.record.control_planes) > 1:
        unpacking.unpack(machine, unpacking.CONTROL_PLANE, deadline)


def configure(cluster: Cluster, node: ContainerNode, add_host_records: Callable[[Kube], object]) -> None:
    """Waits for the API, then uploads kubeadm's configuration and installs the add-ons."""
    machine, deadline, record = cluster.machine(node.name), cluster.deadline, cluster.record
    kube = kind_node.kube(machine)
    documents, enabled = kind_node.read_config(machine, deadline), kubeadm.addons(record)

    def phase(name: str) -> None:
        kind_node.run_phases(machine, [name], deadline, alone=False)

    def allow_joins() -> None:
        phase("bootstrap-token --skip-token-print")
        # Each join makes its own token, so the one that comes with the roles is not needed.
        if "bootstrapTokens" not in documents["InitConfiguration"]:
            kube.delete(f"{SYSTEM}/secrets?fieldSelector=type%3Dbootstrap.kubernetes.io/token", deadline)

    def dns_then_network() -> None:
        if "coredns" in enabled:
            addons.install_dns(cluster, machine, add_host_records)
        pods = documents["ClusterConfiguration"]["networking"]["podSubnet"]
        addons.apply_network(cluster, machine, pods, kubeadm.endpoint(record))

    # Which of the two kubeadm's phases use depends on its release.
    endpoints = [host_and_port(record.advertised(node), API_PORT), kubeadm.endpoint(record)]
    single = len(record.nodes) == 1
    if single:
        # A lone control plane leaves a core free while it starts.
        unpacking.begin(machine, (*unpacking.AGENTS, *unpacking.DNS), deadline)
    deadline.poll(lambda: kind_node.check_endpoints(machine, endpoints, deadline), "the API", 0)
    machine.shell(_START_SCHEDULER, deadline)
    if not single:
        # Any sooner, so many would starve the API, and a controller manager exits if that is not healthy within 10 s.
        for each in record.nodes:
            unpacking.begin(cluster.machine(each.name), unpacking.AGENTS, deadline)
    # Alone, since the first phase gives admin.conf its rights, and some releases fail if another has just done so.
    kind_node.run_phases(machine, ["upload-config kubeadm"], deadline)
    jobs: list[Callable[[], None]] = [dns_then_network, allow_joins, partial(phase, "upload-config kubelet")]
    jobs += [partial(phase, "addon kube-proxy")] if "kube-proxy" in enabled else []
    jobs += [partial(addons.apply_storage, cluster, machine)]
    in_parallel(lambda job: job(), jobs)


def finish(cluster: Cluster, node: ContainerNode) -> None:
    """Waits for the Node, and gives it a control plane's labels and taints."""
    machine, deadline = cluster.machine(node.name), cluster.deadline
    machine.shell(_START_SCHEDULER, deadline)
    kube = cluster.api()
    annotate_once_registered(kube, node.name, deadline)
    kind_node.run_phases(machine, ["mark-control-plane"], deadline)
    if not has_workers(cluster):
        kube.update(
            f"{NODES}/{node.name}", lambda n: n["metadata"]["labels"].pop(EXCLUDED_FROM_BALANCERS, None), deadline
        )


def annotate_once_registered(kube: Kube, name: str, deadline: Deadline) -> None:
    """Waits for a Node, and gives it kubeadm's annotation."""

    def registered() -> None:
        if not kube.update(f"{NODES}/{name}", kubeadm.annotate, deadline):
            raise NotYetError("its kubelet has not registered it")

    deadline.poll(registered, f"the Node {name}")


def has_workers(cluster: Cluster) -> bool:
    return any(not node.is_control_plane for node in cluster.record.nodes)


def own_configuration(cluster: Cluster, node: ContainerNode) -> list[kubeadm.Document]:
    """Returns the kubeadm configuration that the record gives a node: its own, the cluster's and the components'."""
    facts, record = cluster.engine.facts, cluster.record
    version = kind_node.version(cluster.machine(node.name), cluster.deadline)
    configuration = tuning.with_quick_controllers(kubeadm.cluster_configuration(record, version, facts))
    init = kubeadm.init_configuration(configuration, record, node, facts, tainted=has_workers(cluster))
    return [
        init,
        configuration,
        *map(tuning.with_quick_lease, kubeadm.component_configurations(version, facts, record)),
    ]


def write_configs(cluster: Cluster, node: ContainerNode, together: Sequence[ContainerNode]) -> None:
    """Writes two kubeadm configurations: the one that the node keeps, and one for its first start only.

    `together` has the control planes that make up etcd at that start.
    """
    machine, record = cluster.machine(node.name), cluster.record
    init, configuration, *components = own_configuration(cluster, node)
    kind_node.write_config(machine, [init, configuration, *components], cluster.deadline)
    first = tuning.with_quick_keys(kubeadm.with_static_members(configuration, together, record))
    machine.write(_FIRST_CONFIG, kubeadm.dump([init, first]), cluster.deadline)


def _exists(machine: Machine, path: str, deadline: Deadline) -> bool:
    return not machine.run(["test", "-e", path], deadline, check=False).status
