"""k3s in containers: its capabilities, and its steps gathered into one Distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...._core.deadline import Deadline
from ...._diagnostics.evidence import LogSources, tail_script
from ...._k3s import releases, settings
from ...._k3s.etcd import node_of_member
from ...._k3s.node_passwords import forget_password
from ...._k3s.paths import RANCHER, REGISTRIES
from ...._kube.addons import COREDNS
from ...._kube.api import Kube
from ...._kube.network_agents import has_network_plugin
from ...._kube.readiness import Expectations
from ...._model.node import Role
from ...._model.pod_ranges import PodRanges
from ...._model.settings import merged_settings
from ...engine.client import Engine
from ...engine.machine import Machine
from ...model.capabilities import DOCKER_HOST_NAME, Capabilities
from ...model.observed import Container
from ...model.record import ContainerNode, Record
from ..base import Cluster, Distribution
from . import addons, datastore, extras, file_repair, images, joining, k3d, registration, registries
from . import damage as k3s_damage
from . import node as k3s_node
from .config_file import simple
from .entrypoint import ADMIN_KUBECONFIG, DATA, HOSTS
from .maintenance import K3sMaintenance


class K3s(Distribution):
    capabilities = Capabilities(
        name="k3s",
        longest_cluster_name=32,
        node_names={role: f"k3d-{{cluster}}-{name}-{{index}}" for role, name in k3d.ROLE_NAMES.items()},
        balancer_name="k3d-{cluster}-serverlb",
        network_name="k3d-{cluster}",
        # The last three are the image's own, which would otherwise have no name and no label.
        volumes={
            "data": DATA.root,
            "config": RANCHER,
            "kubelet": "/var/lib/kubelet",
            "cni": "/var/lib/cni",
            "log": "/var/log",
        },
        identity_volumes=("config", "kubelet", "cni"),
        bootstraps_together=False,
        inner_ranges=settings.RANGES,
        host_names=("host.evenkeel.internal", "host.k3d.internal", DOCKER_HOST_NAME),
        registry_paths=(REGISTRIES,),
        fixed_settings={key: value for key, value in settings.FIXED.items() if key not in settings.ROLLING},
        read_by_workers=settings.READ_BY_AGENTS,
        restarts_for_names=True,
        renews_at_start=True,
        upgrades_by_replacing=True,
        entrypoint_picks_interface=True,
        keeps_addresses=True,
        wraps_nodes=True,
        removes_member_with_node=True,
        reads_registries_at_start=True,
    )
    image_variable = "EVENKEEL_K3S_IMAGE"
    oldest = releases.OLDEST
    cluster_label = k3d.CLUSTER_LABEL
    role_label = k3d.ROLE_LABEL
    role_names = k3d.ROLE_NAMES
    record_location = (RANCHER, "evenkeel/record.json")
    hosts_location = (RANCHER, HOSTS)
    admin_kubeconfig = ADMIN_KUBECONFIG
    registries_folder = RANCHER
    maintenance = K3sMaintenance()
    config_format = simple
    log_sources = LogSources(
        # k3s itself writes to the console.
        logs={"containerd.log": tail_script(DATA.containerd_log)},
        data_folder=DATA.root,
        token_files=(DATA.token, DATA.passwords),
        settings_files=(RANCHER,),
    )
    settings_option = "k3s_config"

    parse_settings = staticmethod(settings.parse)
    secrets_in = staticmethod(settings.secrets_in)
    image_of_channel = staticmethod(images.image_of_channel)
    write_registries = staticmethod(registries.write)
    image_for = staticmethod(images.image_for)
    image_problems = staticmethod(images.image_problems)
    content_problems = staticmethod(images.content_problems)
    adopted_network = staticmethod(k3d.own_network)
    write_environment = staticmethod(k3s_node.write_environment)
    prepare_for_extra_network = staticmethod(k3s_node.prepare_for_extra_network)
    await_boot = staticmethod(k3s_node.await_boot)
    service = staticmethod(k3s_node.service)
    programs = staticmethod(k3s_node.programs)
    damage = staticmethod(k3s_node.damage)
    file_paths = staticmethod(k3s_damage.file_paths)
    damaged_files = staticmethod(k3s_damage.damaged_files)
    damaged_data = staticmethod(k3s_damage.damaged_data)
    repair_files = staticmethod(file_repair.repair)
    guard_data = staticmethod(joining.guard_data)
    restart_service = staticmethod(k3s_node.restart)
    log = staticmethod(k3s_node.log)
    kube = staticmethod(k3s_node.kube)
    gateway = staticmethod(k3s_node.KubectlGateway)
    lookup = staticmethod(k3s_node.lookup)
    create_ca = staticmethod(joining.write_token)
    bootstrap_node = staticmethod(joining.await_first_server)
    configure = staticmethod(joining.configure)
    finish = staticmethod(joining.finish)
    join = staticmethod(joining.join)
    abandon_join = staticmethod(joining.abandon)
    register_node = staticmethod(registration.register)
    addon_manifest = staticmethod(addons.manifest)
    node_of_member = staticmethod(node_of_member)
    forget_node = staticmethod(forget_password)
    reconfigure = staticmethod(joining.reconfigure)
    take_over = staticmethod(k3d.take_over)
    keep_host_names = staticmethod(k3d.keep_host_names)
    readdress_nodes = staticmethod(k3d.readdress_nodes)
    migrate_datastore = staticmethod(datastore.migrate)
    progress = staticmethod(datastore.progress)
    rebuild_datastore = staticmethod(datastore.rebuild)

    def balancer_labels(self, record: Record) -> dict[str, str]:
        return k3d.labels(record, k3d.BALANCER_ROLE)

    def kubeconfig_names(self, cluster: str) -> tuple[str, str]:
        return f"k3d-{cluster}", f"admin@k3d-{cluster}"

    def adopt(self, name: str, containers: Sequence[Container], engine: Engine, deadline: Deadline) -> Record:
        return k3d.adopt(name, self.capabilities, containers, engine, deadline)

    def adopted_volume(self, labels: Mapping[str, str], containers: Sequence[Container]) -> bool:
        clusters = {container.labels[k3d.CLUSTER_LABEL] for container in containers}
        return labels.get("app") == "k3d" and labels.get(k3d.CLUSTER_LABEL) in clusters

    def create_node(self, cluster: Cluster, node: ContainerNode, machine: Machine, body: dict[str, Any]) -> None:
        facts = cluster.engine.facts
        body["Labels"].update(k3d.labels(cluster.record, k3d.ROLE_NAMES[node.role], facts.host))
        k3s_node.complete_body(body, facts, control_plane=node.is_control_plane)
        extras.complete_body(body, cluster.record.config.of(node.name, node.role))
        machine.create(body, cluster.deadline)
        extras.write_files(cluster, node)

    def pod_ranges(self, cluster: Cluster) -> PodRanges:
        record, first = cluster.record, cluster.record.control_planes[0]
        own = record.config.of(first.name, first.role).get("extraArgs", {})
        return settings.pod_ranges(merged_settings(record.settings_of(first.role), own))

    def expectations(self, record: Record, kube: Kube, deadline: Deadline) -> Expectations:
        chosen = {**settings.FIXED, **record.settings_of(Role.CONTROL_PLANE)}
        network = chosen["flannel-backend"] != "none" or has_network_plugin(kube, deadline)
        dns = settings.runs_coredns(chosen)
        checked = (replace(COREDNS, known_installed=not record.adopted),) if dns else ()
        return Expectations(network, dns, str(chosen["cluster-domain"]), addons=checked)
