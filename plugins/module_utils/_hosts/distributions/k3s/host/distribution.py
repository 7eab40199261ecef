"""Carries out the steps for k3s on this host.

A host compiles every module that it imports, so those that observing does not need are imported where they are used.
"""

from __future__ import annotations

import re
import secrets
import shutil
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from ....._core.codec import Data
from ....._core.errors import KubeError, refusal
from ....._core.names import host_and_port
from ....._core.ports import API_PORT
from ....._k3s.certificates import with_related_files
from ....._k3s.node_passwords import forget_password
from ....._k3s.paths import REGISTRIES
from ....._k3s.settings import config_file, taint_flags
from ....._kube.addons import COREDNS, Addon
from ....._kube.api import Kube, Object
from ....._kube.datastore_client import DatastoreClient
from ....._model.labels import LabelsAndTaints
from ....._model.node import Node
from ....model.facts import Installation
from ....system.kube import HostKube
from ....system.systemd import Unit, reload_units
from ...base import Backups, HostDistribution, Recovery, TokenRotation
from ...manifests import parse_manifest
from ...replaced_data import set_aside
from ..layout import ADMIN_KUBECONFIG, BINARY, KUBECTL_STATE, MEMBER_MARKER, NOT_INSTALLED, Layout
from . import damage, encryption, installed
from .own_files import OwnFiles

if TYPE_CHECKING:
    from ....._diagnostics.evidence import LogSources


class K3s(HostDistribution):
    name = "k3s"
    needs_readdressing = True

    def installation(self) -> Installation | None:
        launch = installed.find(self.host)
        return installed.describe(self.host, launch, self.deadline) if launch else None

    def unit(self) -> Unit:
        return Unit(self.host, self._layout.unit)

    def admin_kubeconfig(self) -> str:
        return ADMIN_KUBECONFIG

    def api_credentials(self) -> tuple[str, str, str]:
        layout = self._layout
        client = f"{layout.data}/server/tls/client-admin"
        return layout.paths.server_ca, f"{client}.crt", f"{client}.key"

    def ctr(self) -> Sequence[str]:
        return shutil.which("k3s") or BINARY, "ctr"

    def log_sources(self) -> LogSources:
        from .log_sources import log_sources_on

        return log_sources_on(self.host)

    def kubelet_kubeconfig(self) -> str:
        return f"{self._layout.data}/agent/kubelet.kubeconfig"

    def brings_network(self) -> bool:
        return self._launch.value("flannel-backend") != "none"

    def store(self) -> DatastoreClient:
        from ....._kube.etcd.sqlite import Sqlite
        from ....._kube.external_datastore import ExternalDatastore
        from .etcd import EmbeddedEtcd

        launch = self._launch
        if launch.layout.external_datastore:
            return ExternalDatastore(HostKube(self.host, ADMIN_KUBECONFIG), launch.datastore_addresses)
        if self.host.has(launch.layout.paths.sqlite) and not installed.has_etcd(self.host, launch.layout):
            name = launch.value("node-name").lower() or self.host.hostname()
            return Sqlite(HostKube(self.host, ADMIN_KUBECONFIG), name)
        return EmbeddedEtcd(str(self.host.path(launch.layout.paths.etcd_tls)))

    def backups(self) -> Backups:
        from .backups import K3sBackups

        return K3sBackups(self.host, installed.find(self.host), self.deadline)

    def recovery(self) -> Recovery:
        from .recovery import K3sRecovery

        return K3sRecovery(self.host, self._launch, self.deadline)

    def token_rotation(self) -> TokenRotation:
        from .token_rotation import K3sTokenRotation

        return K3sTokenRotation(self.host, self._launch, self.deadline)

    def give_kubectl(self, user: str, cluster: str) -> None:
        from .user_kubectl import provide

        provide(self.host, self._layout, user, cluster, f"https://{self._launch.supervisor}", self.deadline)

    def take_kubectl(self) -> None:
        if self.host.has(KUBECTL_STATE):
            from .user_kubectl import remove

            launch = installed.find(self.host)
            remove(self.host, launch.layout if launch else NOT_INSTALLED, self.deadline)

    def prepare_encryption(self) -> None:
        encryption.prepare(self.host, encryption.Server(self._layout, self._launch.supervisor), self.deadline)

    def encrypt_secrets(self) -> None:
        encryption.encrypt(self.host, encryption.Server(self._layout, self._launch.supervisor), self.deadline)

    def system_addons(self) -> tuple[Addon, ...]:
        """Returns CoreDNS if its manifest is there. k3s deletes the manifest of an add-on that is disabled."""
        manifest = f"{self._layout.manifests}/coredns.yaml"
        return (COREDNS,) if self.host.has(manifest) and not self.host.has(f"{manifest}.skip") else ()

    def prepare_addon(self, addon: Addon, dns_arguments: Sequence[str]) -> list[Object]:
        layout = self._layout
        kubectl = (layout.binary, "kubectl", f"--kubeconfig={ADMIN_KUBECONFIG}")
        return parse_manifest(
            self.host, kubectl, self.host.read(f"{layout.manifests}/coredns.yaml") or "", self.deadline
        )

    def resolve_version(self, package: Data, settings: Data) -> str:
        from . import software

        software.use_proxy(settings["kept"])
        return software.resolve(package, self.deadline)

    def install(self, node: Node, package: Data, settings: Data) -> None:
        from . import removal
        from .backups import set_identity_aside

        layout, before = Layout.from_data(settings["layout"]), installed.find(self.host)
        if before and self.host.has(before.layout.unit_path):
            removal.stop_node(self.host, before.layout, self.deadline)
        self._provide(layout, package, settings)
        set_identity_aside(self.host, layout)
        self._write({**settings["files"], **settings["quiet_files"], layout.unit_path: layout.unit_text()})
        if before and before.layout.unit != layout.unit:
            self._write({before.layout.unit_path: ""})
        reload_units(self.host, self.deadline)

    def bootstrap(self, node: Node, settings: Data, labels: LabelsAndTaints) -> None:
        etcd = {} if self._layout.external_datastore else {"cluster-init": True}
        self._start_with({"token": settings.get("token") or secrets.token_hex(24), **etcd}, labels)

    def create_join_token(self, address: str, *, control_plane: bool) -> Data:
        launch = self._launch
        # Where agents have a token of their own, the servers' does not let them in.
        own = "" if control_plane else self.host.read(f"{launch.layout.data}/server/agent-token") or ""
        token = own if own.endswith("\n") else installed.server_token(self.host, launch)
        port = int(launch.value("https-listen-port") or API_PORT)
        return {"server": f"https://{host_and_port(address, port)}", "token": token.strip()}

    def join(self, node: Node, settings: Data, labels: LabelsAndTaints, join_token: Data) -> None:
        if self._layout.external_datastore:
            # It finds the cluster in the datastore.
            self._start_with({"token": join_token["token"]}, labels)
        else:
            self._start_with({**join_token, **({"cluster-init": False} if node.is_control_plane else {})}, labels)

    def rejoin(
        self, node: Node, labels: LabelsAndTaints, join_token: Data, servers: Sequence[str], *, new_credentials: bool
    ) -> None:
        self.join(node, {}, labels, join_token)

    def channel_version(self, inquiry: Data, kept: Data) -> str:
        return self.resolve_version(inquiry, {"kept": kept})

    def stage(self, package: Data, kept: Data) -> str:
        from . import software

        software.use_proxy(kept)
        return software.stage(self.host, self._layout, package, self.deadline)

    def upgrade(self, package: Data) -> None:
        from . import software

        software.swap(self.host, self._layout, package, self.deadline)
        self.start((), restart=True)

    def finish_setup(self, node: Node, settings: Data) -> bool:
        if not self.host.has(MEMBER_MARKER):
            self._check_not_astray(node)
            self.host.write(MEMBER_MARKER, "")
        return False

    def configure(self, node: Node, package: Data, settings: Data) -> None:
        layout = Layout.from_data(settings["layout"])
        self._provide(layout, package, settings)
        self._write(settings["quiet_files"])
        if not self.host.has(layout.unit_path):
            self._write({layout.unit_path: layout.unit_text()})
        self._write(installed.uncopied_files(self.host, layout))
        reload_units(self.host, self.deadline)
        self.host.write(MEMBER_MARKER, "")

    def reconfigure(self, node: Node, settings: Data) -> None:
        self._write(settings["files"])
        if "registries" not in settings["kept"]:
            # Going back to earlier settings may have written the user's own file.
            OwnFiles(self.host).disown(REGISTRIES)

    def current_settings(self, settings: Data, kept: Data) -> Data:
        files = OwnFiles(self.host)
        return {"kept": kept, "files": {path: files.read(path) for path in settings["files"]}}

    def prepare_registration(self, labels: LabelsAndTaints) -> None:
        """Replaces the taints in the file for joining, which are those that the node had when it joined."""
        launch = self._launch
        text = launch.configs.get(launch.layout.join)
        if text:
            taints = self._registration_taints(labels)
            added = config_file(taints).decode() if taints else ""
            self._write({launch.layout.join: re.sub(r"(?m)^node-taint\+: \[.*\n", "", text) + added})

    def start(self, servers: Sequence[str], *, restart: bool) -> None:
        if OwnFiles(self.host).restore():
            reload_units(self.host, self.deadline)
        launch, unit = self._launch, self.unit()
        if damage.token_damage(self.host, launch.layout) and (token := installed.known_token(self.host, launch)):
            self.host.write(launch.layout.paths.token, f"{token}\n")
        if restart or (self._renewable_files(launch.layout) and not unit.state(self.deadline).service.running):
            unit.stop(self.deadline)
            # k3s stops at a certificate or key that it cannot read, and makes one that is missing.
            for path in self._renewable_files(launch.layout):
                # One by one, since several folders have files of one name.
                set_aside([self.host.path(path)], self.host.path(launch.layout.data))
        unit.start(self.deadline)

    def stop(self) -> None:
        self.unit().disable(self.deadline)
        self.unit().stop(self.deadline)

    def prepare_removal(self) -> None:
        layout = self._layout
        self._write({layout.drop_in: layout.drop_in_text()})
        self.host.write(MEMBER_MARKER, "")
        reload_units(self.host, self.deadline)

    def forget_node(self, kube: Kube, name: str) -> None:
        forget_password(kube, name, self.deadline)

    def uninstall(self) -> None:
        from . import removal

        self.take_kubectl()
        launch = installed.find(self.host)
        layout = launch.layout if launch else NOT_INSTALLED
        removal.stop_node(self.host, layout, self.deadline)
        removal.delete_files(self.host, layout, self.deadline)

    def migrate_datastore(self) -> None:
        """Restarts k3s with cluster-init, so that it copies its data to etcd. It keeps state.db.migrated."""
        # After a restore it is not the one in the host's own files.
        token = installed.known_token(self.host, self._launch)
        values = {**({"token": token} if token else {}), "cluster-init": True}
        self._write({self._layout.join: config_file(values).decode()})
        self.start((), restart=True)

    @property
    def _launch(self) -> installed.LaunchConfig:
        launch = installed.find(self.host)
        if launch is None:
            raise KubeError("k3s is not installed on this host.")
        return launch

    @property
    def _layout(self) -> Layout:
        return self._launch.layout

    def _check_not_astray(self, node: Node) -> None:
        from . import removal

        launch = installed.find(self.host)
        if launch and installed.is_astray(self.host, launch):
            removal.stop_node(self.host, launch.layout, self.deadline)
            message = f"{node.name} found another datastore at its datastore-endpoint than the other servers use."
            remedy = "It has been stopped. Make that name lead to their datastore, and run evenkeel.kube.site again."
            raise refusal("other_cluster", message, remedy, node.name)

    def _provide(self, layout: Layout, package: Data, settings: Data) -> None:
        from . import software

        software.use_proxy(settings["kept"])
        software.provide(self.host, layout, package, self.deadline)
        if package["selinux"]:
            software.provide_policy(self.host, layout, package, self.deadline)

    def _start_with(self, values: Data, labels: LabelsAndTaints) -> None:
        """Writes these settings to the file for joining, and starts k3s."""
        self._write({self._layout.join: config_file({**values, **self._registration_taints(labels)}).decode()})
        self.unit().start(self.deadline)

    def _registration_taints(self, labels: LabelsAndTaints) -> Data:
        """Returns the setting that makes the taints come with the Node, so that no pod gets there first."""
        launch = self._launch
        # The API refuses a Node that has one taint twice.
        new = {key: value for key, value in labels.registration_taints.items() if not launch.has_taint(key)}
        return {"node-taint": taint_flags(LabelsAndTaints(taints=new))} if new else {}

    def _renewable_files(self, layout: Layout) -> list[str]:
        damaged = with_related_files(damage.renewable_files(self.host, layout), layout.data)
        return [path for path in damaged if self.host.has(path)]

    def _write(self, contents: Mapping[str, str]) -> None:
        OwnFiles(self.host).write(contents)
