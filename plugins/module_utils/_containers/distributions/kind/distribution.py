"""kind's names and labels, and its steps gathered into one Distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...._core.deadline import Deadline
from ...._core.errors import refusal
from ...._diagnostics.evidence import JOURNAL, LogSources
from ...._kube.addons import COREDNS, KINDNET, KUBE_PROXY_ADDON
from ...._kube.api import Kube
from ...._kube.network_agents import ever_installed, has_network_plugin
from ...._kube.readiness import Expectations
from ...._model.node import Role
from ...engine.client import Engine
from ...engine.machine import Machine
from ...model.capabilities import DOCKER_HOST_NAME, Capabilities
from ...model.observed import Container
from ...model.record import ContainerNode, Record
from ..adoption import describe
from ..base import Cluster, Distribution
from . import (
    addons,
    bootstrap,
    config_file,
    containerd,
    data_guard,
    endpoint,
    file_repair,
    hosts,
    images,
    joining,
    kubeadm,
    kubelet,
    registration,
    registries,
    repair,
    service_addresses,
)
from . import damage as kind_damage
from . import node as kind_node
from .maintenance import KindMaintenance
from .pod_ranges import pod_ranges
from .programs import read_programs
from .review import review

_ROLE_LABEL = "io.x-k8s.kind.role"
_ROLE_NAMES = {Role.CONTROL_PLANE: "control-plane", Role.WORKER: "worker"}
_BALANCER_ROLE = "external-load-balancer"


class Kind(Distribution):
    capabilities = Capabilities(
        name="kind",
        # Leaves room for the balancer's suffix in a host name.
        longest_cluster_name=40,
        node_names={role: f"{{cluster}}-{name}{{ordinal}}" for role, name in _ROLE_NAMES.items()},
        balancer_name=f"{{cluster}}-{_BALANCER_ROLE}",
        network_name="evenkeel-{cluster}",
        volumes={"var": "/var", "kubernetes": kind_node.KUBERNETES},
        identity_volumes=("kubernetes",),
        bootstraps_together=True,
        inner_ranges={"podSubnet": kubeadm.POD_SUBNET, "serviceSubnet": kubeadm.SERVICE_SUBNET},
        host_names=("host.evenkeel.internal", DOCKER_HOST_NAME),
        registry_paths=(registries.HOSTS, containerd.CONFIG),
        passed_variables=("KIND_EXPERIMENTAL_CONTAINERD_SNAPSHOTTER",),
    )
    image_variable = "EVENKEEL_KIND_IMAGE"
    oldest = images.OLDEST
    cluster_label = "io.x-k8s.kind.cluster"
    role_label = _ROLE_LABEL
    role_names = _ROLE_NAMES
    record_location = ("/var", "lib/evenkeel/record.json")
    hosts_location = hosts.LOCATION
    admin_kubeconfig = kind_node.ADMIN_KUBECONFIG
    registries_folder = containerd.FOLDER
    maintenance = KindMaintenance()
    config_format = config_file
    log_sources = LogSources(
        logs={
            "kubelet.log": f"{JOURNAL} --unit kubelet",
            "containerd.log": f"{JOURNAL} --unit containerd",
            # What systemd says, and the warnings of all.
            "journal.log": f"{JOURNAL} _PID=1 + PRIORITY=0 PRIORITY=1 PRIORITY=2 PRIORITY=3 PRIORITY=4",
        },
        data_folder=maintenance.data_folder,
        settings_files=(kind_node.CONFIG, containerd.FOLDER),
    )

    image_for = staticmethod(images.image_for)
    image_problems = staticmethod(images.image_problems)
    content_problems = staticmethod(images.content_problems)
    review = staticmethod(review)
    pod_ranges = staticmethod(pod_ranges)
    check_registries = staticmethod(registries.check)
    write_registries = staticmethod(registries.write)
    write_environment = staticmethod(kind_node.write_environment)
    prepare_for_extra_network = staticmethod(kind_node.prepare_for_extra_network)
    await_boot = staticmethod(kind_node.await_boot)
    service = staticmethod(kind_node.service)
    programs = staticmethod(read_programs)
    file_paths = staticmethod(kind_damage.file_paths)
    damaged_files = staticmethod(kind_damage.damaged_files)
    damaged_data = staticmethod(kind_damage.damaged_data)
    repair_files = staticmethod(file_repair.repair)
    restart_service = staticmethod(kind_node.restart_service)
    add_hosts_at_start = staticmethod(hosts.add_at_start)
    free_connections = staticmethod(kind_node.free_connections)
    await_path = staticmethod(kind_node.await_path)
    log = staticmethod(kind_node.log)
    kube = staticmethod(kind_node.kube)
    gateway = staticmethod(kind_node.CurlGateway)
    lookup = staticmethod(kind_node.lookup)
    create_ca = staticmethod(bootstrap.create_ca)
    bootstrap_node = staticmethod(bootstrap.start_control_plane)
    configure = staticmethod(bootstrap.configure)
    finish = staticmethod(bootstrap.finish)
    join = staticmethod(joining.join)
    abandon_join = staticmethod(joining.abandon)
    register_node = staticmethod(registration.register)
    complete_node = staticmethod(registration.complete)
    addon_manifest = staticmethod(addons.manifest)
    renew_certificates = staticmethod(endpoint.renew_certificates)
    move_endpoint = staticmethod(endpoint.move_endpoint)
    repair_addresses = staticmethod(repair.repair_addresses)
    progress = staticmethod(repair.progress)
    rebuild_datastore = staticmethod(repair.rebuild)

    def balancer_labels(self, record: Record) -> dict[str, str]:
        return {self.cluster_label: record.name, _ROLE_LABEL: _BALANCER_ROLE}

    def kubeconfig_names(self, cluster: str) -> tuple[str, str]:
        return f"kind-{cluster}", f"kind-{cluster}"

    def adopt(self, name: str, containers: Sequence[Container], engine: Engine, deadline: Deadline) -> Record:
        balancer = next((c for c in containers if c.labels.get(_ROLE_LABEL) == _BALANCER_ROLE), None)
        record = describe(name, self.capabilities, containers, balancer, engine, deadline)
        documents = kind_node.read_config(Machine(engine, record.control_planes[0].name), deadline)
        if ":" in documents.get("ClusterConfiguration", {}).get("networking", {}).get("podSubnet", ""):
            message = f"{name} is an IPv6 or dual-stack cluster, whose addresses we cannot pin."
            raise refusal(
                "not_adoptable", message, "Manage it with kind. To remove it, run cluster with state: absent."
            )
        if balancer and "envoy" in balancer.image:
            # kind 0.32's balancer forgets its backends at every start, so ours replaces it at our first restart.
            return replace(record, balancer_forgets=True)
        return record

    def adopted_volume(self, labels: Mapping[str, str], containers: Sequence[Container]) -> bool:
        return any(labels.get(container.name) == "true" for container in containers)

    def create_node(self, cluster: Cluster, node: ContainerNode, machine: Machine, body: dict[str, Any]) -> None:
        facts = cluster.engine.facts
        body["Labels"].update({self.cluster_label: cluster.record.name, _ROLE_LABEL: _ROLE_NAMES[node.role]})
        kind_node.complete_body(body, facts, control_plane=node.is_control_plane)
        config = cluster.record.config.cluster
        if "dnsSearch" in config:
            body["Env"].append(f"KIND_DNS_SEARCH={' '.join(config['dnsSearch'])}")
        machine.create(body, cluster.deadline)
        kubelet.start_after_containerd(machine, cluster.deadline)
        if node.is_control_plane:
            _install_units(machine, cluster.deadline)
        containerd.patch(machine, config, cluster.deadline)

    def guard_data(self, machine: Machine, deadline: Deadline, *, damaged: bool) -> None:
        _install_units(machine, deadline)
        if damaged or not machine.has(data_guard.HAD_DATA, deadline):
            data_guard.note_data(machine, deadline)

    def expectations(self, record: Record, kube: Kube, deadline: Deadline) -> Expectations:
        enabled = kubeadm.addons(record)
        if record.adopted:
            agents = ever_installed(kube, ("kube-proxy", "kindnet"), deadline)
        else:
            agents = ("kube-proxy",) if "kube-proxy" in enabled else ()
            agents += () if "disableDefaultCNI" in record.config.cluster else ("kindnet",)
        given = [addon for addon in (KUBE_PROXY_ADDON, KINDNET) if record.adopted or addon.name in agents]
        given += [COREDNS] if "coredns" in enabled else []
        expected = Expectations(
            required_agents=agents,
            addons=tuple(replace(addon, known_installed=not record.adopted) for addon in given),
            kubeadm_control_planes=tuple(node.name for node in record.control_planes),
            nodes_annotated=not record.adopted,
        )
        if "kindnet" not in agents and not has_network_plugin(kube, deadline):
            return replace(expected, network=False)
        # Without kube-proxy, CoreDNS cannot reach the API until the user has put something in its place.
        return replace(expected, dns=enabled == ["coredns", "kube-proxy"], domain=kubeadm.dns_domain(record))


def _install_units(machine: Machine, deadline: Deadline) -> None:
    """Gives a stopped control plane our systemd units."""
    files = {**data_guard.FILES, **service_addresses.FILES}
    machine.put("/etc", {name: text.encode() for name, text in files.items()}, deadline, 0o644)
