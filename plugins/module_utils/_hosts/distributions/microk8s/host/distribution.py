"""Carries out the steps for MicroK8s on this host."""

from __future__ import annotations

import hashlib
import shutil
import socket
from collections.abc import Mapping, Sequence
from functools import partial

from ....._core.codec import Data
from ....._core.deadline import Deadline, NotYetError, attempt
from ....._core.errors import DeadlineError, KubeError
from ....._diagnostics.evidence import JOURNAL, LogSources
from ....._kube.addons import Addon
from ....._kube.api import Kube, Object, system_path
from ....._model.certificates import der
from ....._model.labels import LabelsAndTaints
from ....._model.node import Node, Role
from ....._model.policy import FEWEST_VOTERS_FOR_ROLLING
from ....._registries.containerd_config import without_credentials
from ....model.facts import Installation
from ....system.host import Host
from ....system.kube import HostKube
from ....system.systemd import Unit
from ...base import HostDistribution, Recovery
from ...manifests import parse_manifest
from .. import channels, layout
from ..layout import AGENT, CERTS, COMMON, DATA, DB, DQLITE, KUBELITE, LOCKS, SNAP
from . import (
    certificates,
    config_text,
    credentials,
    damage,
    dqlite,
    fencing,
    joining,
    lxc,
    rbac,
    sudo,
    system_addons,
    volumes,
)
from .addons import Addons
from .backups import MicroK8sBackups
from .services import Services
from .settings import CONTAINERD_TEMPLATE, Settings
from .snapd import Snapd, is_held

_LAUNCH = f"{COMMON}/etc/launcher/install.yaml"
_LOW_MEMORY = "low-memory-guard.lock"
_REVIEW_SECONDS = 5


class MicroK8s(HostDistribution):
    name = layout.NAME
    network_agents = ("calico-node",)

    def __init__(self, host: Host, deadline: Deadline) -> None:
        super().__init__(host, deadline)
        self._snapd = Snapd(host, deadline)
        self._services = Services(host, deadline)
        self._settings = Settings(host, deadline)

    def installation(self) -> Installation | None:
        host, services = self.host, self._services
        if not (host.has(DATA) or host.has(SNAP)):
            return None
        worker, described = layout.is_worker(host), attempt(self._snapd.describe)
        ca = der(credentials.read(host, f"{CERTS}/{'ca.remote.crt' if worker else 'ca.crt'}"))
        own, kubelet = self._settings.facts(), services.arguments("kubelet")
        pods = services.flag("kube-proxy", "--cluster-cidr") or layout.POD_RANGE
        cluster_ips = services.flag("kube-apiserver", "--service-cluster-ip-range")
        name = config_text.flag(kubelet, "--hostname-override").lower()
        broken = "" if worker else damage.datastore_damage(host, services.unit(DQLITE), self.deadline)
        whole, faults = self._is_whole() and not broken, services.faults()
        return Installation(
            distribution=self.name,
            role=Role.WORKER if worker else Role.CONTROL_PLANE,
            version=layout.manifest(host, "version"),
            name=name,
            address=("" if worker else dqlite.own_address(host)) or own["node_ip"],
            api_port=services.api_port(),
            ca_digest=hashlib.sha256(ca).hexdigest() if ca else "",
            whole=whole,
            joined=layout.has_joined(host),
            joining=layout.is_joining(host),
            service=self.unit().state(self.deadline).service,
            faults=faults,
            has_damaged_files=bool(faults) and services.has_damaged_files(),
            damage=broken,
            lost_files=tuple(credentials.problems(host, name or host.hostname())) if whole else (),
            unsupported=self._why_unsupported(has_ca=bool(ca)),
            # Only the controller has a parser for it.
            files={CONTAINERD_TEMPLATE: without_credentials(host.read(CONTAINERD_TEMPLATE) or "")},
            facts={
                **own,
                "channel": (described or {}).get("tracking-channel", ""),
                "held": is_held(described) if described else None,
                "strict": layout.manifest(host, "confinement") == "strict",
                "guarded": services.has_drop_ins(),
                "loads_profiles": lxc.loads_profiles_at_boot(host),
                "dns": bool(config_text.flag(kubelet, "--cluster-dns")),
                "token_file": bool(services.flag("kube-apiserver", "--token-auth-file")),
                "ranges": f"{pods},{cluster_ips or layout.SERVICE_RANGE}".split(","),
            },
            certificates=certificates.read_all(host),
        )

    def unit(self) -> Unit:
        return self._services.unit(KUBELITE)

    def units(self) -> Mapping[str, Unit]:
        # A node works without the cluster agent and the kicker.
        needed = (daemon for daemon in layout.daemons(self.host) if daemon not in (AGENT, layout.KICKER))
        return {daemon: self._services.unit(daemon) for daemon in needed}

    def admin_kubeconfig(self) -> str:
        return layout.ADMIN_KUBECONFIG

    def has_admin_kubeconfig(self) -> bool:
        return not layout.is_worker(self.host) and super().has_admin_kubeconfig()

    def api_credentials(self) -> tuple[str, str, str]:
        # Before 1.28 the administrator has a token, and the API's own certificate is the one that serves as a client's.
        client = f"{CERTS}/{'client' if self.host.has(f'{CERTS}/client.crt') else 'server'}"
        return f"{CERTS}/ca.crt", f"{client}.crt", f"{client}.key"

    def ctr(self) -> Sequence[str]:
        return layout.COMMAND, "ctr"

    def log_sources(self) -> LogSources:
        units = {**{daemon: layout.unit_name(daemon) for daemon in layout.daemons(self.host)}, "snapd": "snapd"}
        credentials, arguments = f"{DATA}/credentials", layout.ARGS
        return LogSources(
            logs={f"{name}.log": f"{JOURNAL} --boot --unit {unit}" for name, unit in units.items()},
            data_folder=COMMON,
            token_files=(f"{credentials}/*token*",),
            settings_files=(f"{arguments}/certs.d/*/hosts.toml", f"{arguments}/containerd*", f"{credentials}/*.config"),
        )

    def kubelet_kubeconfig(self) -> str:
        return layout.KUBELET_KUBECONFIG

    def store(self) -> dqlite.Dqlite:
        name = self._services.flag("kubelet", "--hostname-override") or socket.gethostname()
        return dqlite.Dqlite(self.host, HostKube(self.host, layout.ADMIN_KUBECONFIG), name.lower())

    def backups(self) -> MicroK8sBackups:
        return MicroK8sBackups(self.host, self.deadline)

    def recovery(self) -> Recovery:
        # Every other task would have to compile it.
        from .recovery import DqliteRecovery

        return DqliteRecovery(self.host, self.deadline)

    def addons(self, kube: Kube) -> Mapping[str, str]:
        return Addons(self.host, kube, self.deadline).enabled()

    def ignores_rbac(self, kube: Kube, addons: Mapping[str, str]) -> bool:
        expected = rbac.ADDON in addons or bool(rbac.is_configured(self._services.arguments("kube-apiserver")))
        return expected and rbac.allows_everything(kube, self.deadline.within(_REVIEW_SECONDS))

    def system_addons(self) -> tuple[Addon, ...]:
        return system_addons.installed(self.host, self._services.flag("kubelet", "--cluster-dns"))

    def prepare_addon(self, addon: Addon, dns_arguments: Sequence[str]) -> list[Object]:
        address, kubectl = self._services.flag("kubelet", "--cluster-dns"), system_addons.KUBECTL
        domain = self._services.flag("kubelet", "--cluster-domain")
        text = system_addons.manifest(self.host, addon.name, address, dns_arguments, domain)
        admin = HostKube(self.host, layout.ADMIN_KUBECONFIG)
        if addon is system_addons.CALICO and not admin.get(system_path(addon.workload), self.deadline):
            # Its CRDs and its controllers may be gone too. This overwrites nothing, and fails for what exists.
            self.host.run([*kubectl, "create", "--filename=-"], self.deadline, text.encode(), check=False)
        return parse_manifest(self.host, kubectl, text, self.deadline)

    def install(self, node: Node, package: Data, settings: Data) -> None:
        kept = settings["kept"]
        self._settings.check_users(kept)
        self._snapd.provide(package["family"], kept.get("proxy_env", {}))
        self._snapd.set_proxy(kept.get("proxy_env", {}))
        if not self._is_unused(package):
            if layout.has_run(self.host) and self.host.has(DB):
                # The purge would delete what is left of a former member's data.
                self.stop()
                self.backups().clear()
            volumes.set_aside(self.host)
            self._purge()
            self._services.install_drop_ins()
            if package["files"]:
                self._snapd.install_files(package["files"])
            else:
                self._snapd.install(package["channel"])
        volumes.put_back(self.host)
        self._settings.apply_without_restart(settings)
        version = self._snapd.describe().get("version", "")
        if package["minor"] not in ("", channels.minor(version)):
            # `microk8s join` would not notice.
            raise KubeError(
                f"The snap is {version}, and the cluster runs {package['minor']}. Provide one that matches."
            )
        sudo.check(self.host)
        if not layout.locked(self.host, _LOW_MEMORY):
            self._await_launch()
        elif node.role is Role.CONTROL_PLANE:
            raise KubeError("MicroK8s runs no control plane on a host with 512 MiB of memory or less.")
        self.finish_setup(node, settings)

    def bootstrap(self, node: Node, settings: Data, labels: LabelsAndTaints) -> None:
        """Only starts the services, since a fresh snap already is a cluster of one node."""
        self._services.start((), restart=False)

    def create_join_token(self, address: str, *, control_plane: bool) -> Data:
        self.store().await_cached_members(self.deadline)
        return joining.create_join_token(self.host, address, self.deadline)

    def join(self, node: Node, settings: Data, labels: LabelsAndTaints, join_token: Data) -> None:
        joining.join(self.host, node, join_token, self.deadline)

    def create_rejoin_token(self, address: str, *, control_plane: bool) -> Data:
        if control_plane:
            return {"address": address, "keys": self.backups().keys()}
        return self.create_join_token(address, control_plane=False)

    def rejoin(
        self, node: Node, labels: LabelsAndTaints, join_token: Data, servers: Sequence[str], *, new_credentials: bool
    ) -> None:
        """Joins the restored cluster without uninstalling the snap, so that local volumes stay."""
        if node.is_control_plane:
            self.backups().prepare_rejoin(node, join_token, new_credentials=new_credentials)
        elif join_token:
            # The join restarts services, which must be enabled for that.
            self._snapd.run("start", "--enable", self.name)
            self.host.remove(f"{LOCKS}/no-cert-reissue")
            joining.join(self.host, node, join_token, self.deadline)
        self._services.start(servers, restart=True)

    def channel_version(self, inquiry: Data, kept: Data) -> str:
        channel = channels.in_full(inquiry["channel"], self._snapd.describe().get("tracking-channel", ""))
        return self._snapd.version_on(channel) if channel else ""

    def stage(self, package: Data, kept: Data) -> str:
        """Returns the version to come. A snap from the store is not fetched: snapd does that before it stops any."""
        return self._snapd.stage_files(package["files"]) if package["files"] else str(package["version"])

    def upgrade(self, package: Data) -> None:
        before = self.unit().state(self.deadline).service
        if package["files"]:
            self._snapd.install_files(package["files"], anew=True)
        else:
            self._snapd.refresh(package["channel"])
        # A refresh that found nothing new, as after one that was cut short, has restarted nothing.
        after = self.unit().state(self.deadline).service
        self._services.start((), restart=abs(after.started_at - before.started_at) < 1)

    def renew(self, names: Sequence[str]) -> None:
        """Renews a control plane's. `refresh-certs` does nothing on a worker, which is issued its certificates."""
        if not layout.is_worker(self.host):
            certificates.renew(self.host, names, self.deadline)

    def issue_certificates(self, name: str, addresses: Sequence[str]) -> Mapping[str, str]:
        # Every other task would have to compile it.
        from . import node_certificates

        return node_certificates.issue(self.host, name, addresses, self.deadline)

    def install_certificates(self, files: Mapping[str, str]) -> None:
        from . import node_certificates

        node_certificates.install(self.host, files)

    def finish_setup(self, node: Node, settings: Data) -> bool:
        """Applies the settings again, since joining replaces the kubelet's flags with those of the control plane."""
        changed = self._settings.apply(settings, control_plane=node.role is Role.CONTROL_PLANE)
        if changed:
            self._services.start((), restart=True)
        return changed

    def configure(self, node: Node, package: Data, settings: Data) -> None:
        self._settings.apply_without_restart(settings)

    def reconfigure(self, node: Node, settings: Data) -> None:
        self._settings.apply(settings, control_plane=node.role is Role.CONTROL_PLANE)

    def current_settings(self, settings: Data, kept: Data) -> Data:
        return {"kept": kept, "config_path": settings.get("config_path", "")}

    def start(self, servers: Sequence[str], *, restart: bool) -> None:
        self._services.start(servers, restart=restart)

    def stop(self) -> None:
        """Stops the snap through snapd, since `microk8s stop` would do nothing on a worker."""
        self._snapd.run("stop", "--disable", self.name)

    def stop_datastore(self) -> None:
        if not layout.is_worker(self.host):
            self._services.control("stop", KUBELITE)
            self._services.control("stop", DQLITE)

    def prepare_removal(self) -> None:
        """Stops dqlite cleanly, which passes on its vote and its leadership.

        With fewer than three healthy voters it stays up, since its removal needs its own vote.
        """
        store = self.store().observe_when_stable(self.deadline)
        if len(store.healthy_voters) >= FEWEST_VOTERS_FOR_ROLLING:
            self.stop_datastore()

    def uninstall(self) -> None:
        """Purges the snap.

        `microk8s leave` is never run: on the last control plane it wipes the datastore and reports success.
        """
        self._purge()
        self._snapd.set_proxy({})
        shutil.rmtree(self.host.path(layout.OURS), ignore_errors=True)
        volumes.discard(self.host)

    def set_addon(self, kube: Kube, name: str, arguments: Sequence[str] | None) -> bool:
        return Addons(self.host, kube, self.deadline).set(name, arguments)

    def _is_whole(self) -> bool:
        if layout.is_worker(self.host):
            return bool(credentials.read(self.host, layout.KUBELET_KUBECONFIG))
        needed = (credentials.read(self.host, path) for path in (f"{DB}/info.yaml", f"{CERTS}/ca.key"))
        return all(needed) and not self.host.has(fencing.TOMBSTONE)

    def _why_unsupported(self, *, has_ca: bool) -> str:
        host = self.host
        if not host.has(SNAP):
            return "its snap is disabled or not mounted"
        if layout.is_worker(host):
            return ""
        if not has_ca:
            # Without this it would pass for a host with nothing installed, and be wiped.
            return "it has a datastore, but its certs/ca.crt is lost" if host.has(f"{DB}/info.yaml") else ""
        if layout.locked(host, "no-k8s-dqlite") or (host.has(layout.LOCKS) and not layout.locked(host, "ha-cluster")):
            return "its datastore is etcd, and only dqlite is supported"
        return ""

    def _is_unused(self, package: Data) -> bool:
        """Returns whether an earlier run has installed this very snap, and has not begun to join it."""
        found = self.installation()
        if found is None or not found.whole or found.faults or not found.service.running:
            return False
        used = any(layout.locked(self.host, lock) for lock in ("no-cert-reissue", "join-in-progress", "clustered.lock"))
        same = not package["files"] and package["channel"] in ("", found.facts["channel"])
        return same and not used and not self.host.has(f"{DB}.backup")

    def _purge(self) -> None:
        self._snapd.remove()
        self._services.remove_drop_ins()

    def _await_launch(self) -> None:
        """Waits until the cluster agent has applied the snap's launch configuration.

        It enables DNS after `snap install` has returned, and would otherwise do so in the middle of a join.
        """

        def applied() -> None:
            if self._services.needs_nftables():
                self._services.start((), restart=False)
            if self.host.has(_LAUNCH):
                raise NotYetError(f"{_LAUNCH} has not been applied")

        # Every other task would have to compile it.
        from ...programs import unit_programs, watching

        units = {**self.units(), AGENT: self._services.unit(AGENT)}
        try:
            with watching(self.deadline, partial(unit_programs, units, self.host.hostname())):
                self.deadline.poll(applied, "MicroK8s to finish installing", 1)
        except DeadlineError as error:
            late = self.deadline.overtime(5)
            logs = (attempt(partial(self._services.unit(daemon).log, late)) for daemon in (KUBELITE, AGENT))
            raise DeadlineError("\n".join((str(error), *filter(None, logs)))) from error
