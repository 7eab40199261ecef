"""k3s and MicroK8s on a simulated host, in the place of the real HostDistribution classes."""

from __future__ import annotations

from dataclasses import asdict

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import local_node as on_host
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import Layout
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.settings import (
    desired_names,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import (
    Installation,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.systemd import UnitState
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import DQLITE, SQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Service
from support.simulation.host_steps import Clock, NodeApi, OwnStore
from support.simulation.hosts import LOOPBACK, Software
from support.simulation.truth import Membership, Replica

_RANGES = ["10.1.0.0/16", "10.152.183.0/24"]


class Distribution:
    """Stands for a HostDistribution that is also its own Unit and Backups."""

    needs_readdressing = False

    def __init__(self, shell, archive=None):
        self.host, self.world, self.deadline, self._archive = shell, shell.world, Clock(shell.world), archive

    @property
    def software(self):
        if self.host.computer.software is None:
            raise KubeError(f"{self.name} is not installed.")
        return self.host.computer.software

    def unit(self):
        return self

    backups = unit

    def units(self):
        return {}

    def store(self):
        return OwnStore(self.host)

    def state(self, _deadline=None):
        software = self.software
        return UnitState(Service(software.running, software.started_at), software.enabled, failed=not software.running)

    def log(self, *_arguments):
        return ""

    def forget_node(self, _kube, _name):
        pass

    def system_addons(self):
        return ()

    def prepare_registration(self, _labels):
        pass

    def current_settings(self, _settings, kept):
        return {"kept": kept}

    def stage(self, package, _kept):
        return package["version"]

    def start(self, _servers=(), *, restart=False):
        if restart and self.software.running:
            self._restart()
        self.software.enabled = True
        self.world.start(self.host.name)
        self.host.did("started")

    def stop(self):
        self.software.enabled = False
        self.world.shut_down(self.host.name)
        self.host.did("stopped")

    halt = stop

    def reboot(self):
        if self.host.computer.software:
            self.world.shut_down(self.host.name)
        self.world.switch_off(self.host.name)
        try:
            self.host.did("down")
        finally:
            self.world.switch_on(self.host.name)
        self.host.did("up")

    def uninstall(self):
        self.world.erase_volumes(self.host.name)
        self._purge()

    def _purge(self):
        if self.host.computer.software:
            self.stop()
            self.host.computer.software = None
            self.host.did("uninstalled")

    def _load(self, kind, address):
        source = self._archive.replica
        replica = self.world.new_replica(kind, self.host.name, address, ca=source.store.ca, source=source)
        self.software.replica, self.software.ca = replica, replica.store.ca
        self.world.replace_cluster(replica.store)
        self.host.did("archive loaded")

    def _installation(self, **fields):
        software = self.software
        role = Role.CONTROL_PLANE if software.control_plane else Role.WORKER
        service = self.state().service
        return Installation(self.name, role, software.version, ca_digest=software.ca, service=service, **fields)


class K3s(Distribution):
    needs_readdressing = True
    name = "k3s"

    def installation(self):
        software = self.host.computer.software
        if software is None:
            return None
        role = Role.CONTROL_PLANE if software.control_plane else Role.WORKER
        layout, replica = (
            Layout(role, "k3s.service" if software.control_plane else "k3s-agent.service"),
            software.replica,
        )
        files = {path: text for path, text in self.host.computer.files.items() if path.startswith("/etc/")}
        configs = sorted(path for path in files if path.startswith(layout.config))
        return self._installation(
            address=software.node_ip,
            whole=bool(replica and not replica.tombstone if software.control_plane else software.ca),
            joined=bool(replica and replica.store.kind != SQLITE if software.control_plane else software.ca),
            files={**files, layout.unit_path: layout.unit_text()},
            facts={"layout": asdict(layout), "flags": [], "configs": configs, "token": ""},
        )

    def resolve_version(self, _package, _settings):
        return "v1.30.0+k3s1"

    def install(self, node, package, settings):
        if self.host.computer.software:
            self.stop()
            self.clear()
        self.host.computer.software = Software(package["version"], node.is_control_plane)
        self.reconfigure(node, settings)
        self.configure(node, package, settings)

    def configure(self, _node, _package, settings):
        self._write(settings["quiet_files"])

    def reconfigure(self, _node, settings):
        self.software.node_ip = settings["kept"].get("address", "")
        self._write(settings["files"])

    def current_settings(self, settings, kept):
        return {"kept": kept, "files": {path: self.host.read(path) or "" for path in settings["files"]}}

    def _write(self, files):
        computer = self.host.computer
        computer.files = {path: text for path, text in {**computer.files, **files}.items() if text}
        self.host.did("files")

    def bootstrap(self, _node, _settings, _marks):
        self._enter({"cluster-init": True})

    def create_join_token(self, through, *, control_plane):  # noqa: ARG002
        return {"server": through}

    create_rejoin_token = create_join_token

    def join(self, _node, _settings, _marks, join_token):
        self._enter(join_token)

    def rejoin(self, _node, _marks, join_token, _servers, *, new_credentials):  # noqa: ARG002
        self._enter(join_token)

    def _enter(self, values):
        self.software.join = values
        self.host.did("join file")
        self.start()

    def finish_setup(self, _node, _settings):
        self.software.member = True
        return False

    def prepare_removal(self):
        self.software.member = True

    def _restart(self):
        self.software.running = False
        self.host.did("stopped")

    def migrate_datastore(self):
        self.software.join = {"cluster-init": True}
        self.start(restart=True)

    def upgrade(self, package):
        self.software.version = package["version"]
        self.host.did("binary swapped")
        self.start(restart=True)

    def clear(self):
        software = self.software
        software.member, software.join, software.ca, software.replica = False, None, "", None
        self.host.did("data set aside")

    def load(self, node, _folder, *, others_follow, new_credentials):  # noqa: ARG002
        kind = self._archive.snapshot.origin.datastore
        self.software.join = {"cluster-init": kind != SQLITE or others_follow}
        self._load(kind, self.software.node_ip or node.address)
        self.software.member = True


class MicroK8s(Distribution):
    name = "microk8s"

    def installation(self):
        software = self.host.computer.software
        if software is None:
            return None
        own = getattr(software.replica and software.replica.membership, "address", LOOPBACK)
        facts = {
            **dict.fromkeys(("names", "our_names"), software.names),
            **dict.fromkeys(("held", "guarded", "dns"), True),
            "node_ip": software.node_ip,
            "proxy_env": {},
            "users": [],
            "strict": False,
            "ranges": _RANGES,
            "channel": f"{software.version[1:5]}/stable",
        }
        return self._installation(
            address=software.node_ip if own == LOOPBACK else own,
            whole=software.replica is not None or not software.control_plane,
            joined=software.clustered and not software.joining,
            joining=software.joining,
            faults=() if software.enabled else ("its services would not start at boot",),
            facts=facts,
        )

    def install(self, node, package, settings):
        before, version = self.host.computer.software, f"v{package['channel'][:4] or '1.30'}.0"
        if not (before and before.running and before.replica and not (before.clustered or before.joining)):
            # The volumes are kept meanwhile.
            self._purge()
            replica = self.world.new_replica(DQLITE, self.host.name, LOOPBACK)
            self.world.strays.add(replica.store)
            self.host.computer.software = Software(version, True, ca=replica.store.ca, replica=replica)
            self.start()
        self.finish_setup(node, settings)

    def configure(self, _node, _package, _settings):
        pass

    def reconfigure(self, _node, settings):
        software, kept = self.software, settings["kept"]
        before = software.node_ip, software.names
        software.node_ip, software.names = kept.get("address", software.node_ip), tuple(desired_names(kept))
        return before != (software.node_ip, software.names)

    def finish_setup(self, node, settings):
        changed = self.reconfigure(node, settings)
        if changed:
            self.start(restart=True)
        record = on_host.read_record(self.host)
        # A fresh snap is a cluster of its own, which counts once it is taken for the user's.
        fresh = self.software.replica and self.software.replica.store in self.world.strays
        if fresh and record.phase is not Phase.JOINING and on_host.read_restore_progress(self.host) is None:
            self.world.bootstrap(self.software.replica.store)
        return changed

    def bootstrap(self, _node, _settings, _marks):
        self.start()

    def create_join_token(self, through, *, control_plane):  # noqa: ARG002
        self.deadline.poll(lambda: NodeApi(self.host).check_ready(self.deadline), "the cluster agent")
        return {"address": through, "store": self.software.replica.store}

    create_rejoin_token = create_join_token

    def join(self, node, _settings, _marks, join_token):
        world, software, store = self.world, self.software, join_token["store"]
        if software.clustered and not software.joining:
            return
        delegate = next((n for n, s in world.apis().items() if world.computers[n].address == join_token["address"]), "")
        if not delegate or any(
            membership.address == self.host.computer.address for membership in store.members.values()
        ):
            raise KubeError("microk8s join did not finish.")
        theirs = world.computers[delegate].software
        theirs.clustered = software.joining = True
        store.set_member(theirs.replica.number, address=join_token["address"])
        self.host.did("admitted")
        self._follow(store, control_plane=node.is_control_plane)
        self.software.clustered, software.joining = True, False
        self.host.did("joined")

    def _follow(self, store, *, control_plane):
        software = self.software
        software.ca, software.control_plane, software.may_register = store.ca, control_plane, True
        software.replica = Replica(store, next(self.world.numbers), store.members) if control_plane else None
        if control_plane:
            software.replica.members = {
                **store.members,
                software.replica.number: Membership(self.host.computer.address, "new"),
            }
            software.newcomer = True
        self.host.did("keys and dqlite replaced")

    def rejoin(self, node, marks, join_token, _servers, *, new_credentials):  # noqa: ARG002
        if node.is_control_plane and self.software.replica is None:
            self._follow(join_token["store"], control_plane=True)
        elif join_token and not node.is_control_plane:
            self.start()
            self.software.clustered = False
            self.join(node, {}, marks, join_token)
        self.start(restart=True)

    def _restart(self):
        """dqlite is left running."""
        self.software.started_at, self.software.may_register = self.world.now, True

    def prepare_removal(self):
        if len(self.store().observe_when_stable(self.deadline).healthy_voters) >= 3:
            self.world.shut_down(self.host.name)
            self.host.did("stopped")

    def upgrade(self, package):
        if self.software.running:
            self.world.shut_down(self.host.name)
        try:
            self.host.did("snapd stops it")
        finally:
            # snapd finishes its change, also after the run has been killed.
            if self.world.computers[self.host.name].on and self.world.computers[self.host.name].software:
                self.world.computers[self.host.name].software.version = package["version"]
                self.world.start(self.host.name)
        self.start()

    def clear(self):
        self.software.replica = None
        self.host.did("data set aside")

    def load(self, node, _folder, *, others_follow, new_credentials):  # noqa: ARG002
        self._load(DQLITE, node.address if others_follow or self.software.clustered else LOOPBACK)
        self.software.clustered |= others_follow
