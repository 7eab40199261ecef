"""What a k3s node's entrypoint and programs do. The product's k3s code runs as it is, on these files and commands."""

from __future__ import annotations

import base64
import json
from functools import lru_cache
from ipaddress import ip_address
from urllib.parse import urlsplit

from support.simulation.containers.servers import api_reply, etcd_members, etcd_reply
from support.simulation.containers.world import (
    CONTROL_PLANE,
    NAME,
    SUCCESS,
    WORKER,
    ContainerWorld,
    admin_kubeconfig,
    failure,
    output,
)

_DATA = "/var/lib/rancher/k3s"
_SQLITE = f"{_DATA}/server/db/state.db"
_ETCD = f"{_DATA}/server/db/etcd"
_TOKEN = f"{_DATA}/server/token"
_CA = f"{_DATA}/server/tls/server-ca.crt"
_KNOWN_SERVERS = f"{_DATA}/agent/etc/k3s-agent-load-balancer.json"
_JOIN = "/etc/rancher/k3s/config.yaml.d/60-evenkeel-join.yaml"
_HOLD = "/etc/rancher/evenkeel/hold"
_JOINED = "/etc/rancher/evenkeel/joined"
_PASSWORD = "/etc/rancher/node/password"  # noqa: S105 - a path
_K3D_ENTRYPOINT = "/bin/k3d-entrypoint.sh"
_CHECKSUM_BYTES = 32
_METHODS = {"get": "GET", "create": "POST", "replace": "PUT", "delete": "DELETE"}


class K3sWorld(ContainerWorld):
    """A store's CA is its token too. A node's process is "entrypoint" while that waits, and then "k3s"."""

    distribution = "k3s"
    balancer_name = f"k3d-{NAME}-serverlb"
    image_entrypoint = "/bin/k3s"
    role_label = "k3d.role"
    roles = {"server": CONTROL_PLANE, "agent": WORKER}  # noqa: RUF012 - never changed
    data_folder = _DATA
    record_file = "/etc/rancher/evenkeel/record.json"

    def adopt(self, control_planes, workers, datastore, *, pinnable):
        """Makes a running cluster as k3d does."""
        network, configs = f"k3d-{NAME}", {}
        labels = {"app": "k3d", "k3d.cluster": NAME, "k3d.cluster.network": network}
        labels["k3d.cluster.network.external"] = "false"
        for role, count in (("server", control_planes), ("agent", workers)):
            config = {"Labels": {**labels, "k3d.role": role}, "Entrypoint": [_K3D_ENTRYPOINT], "Cmd": [role]}
            configs.update({f"k3d-{NAME}-{role}-{index}": config for index in range(count)})
        configs[self.balancer_name] = {"Labels": {**labels, "k3d.role": "loadbalancer"}}
        self.add_other_tools_cluster(network, configs, datastore, pinnable=pinnable)
        for node in self.nodes().values():
            node.processes.add("k3s")
            self._write_credentials(node, self.cluster.ca)
        self.settle()

    def image_files(self, _image):
        return {"/bin/sh": b""}

    def member_name(self, node_name):
        return f"{node_name}-1a2b3c4d"

    # The datastore's files, which stand for its replica

    def read_file(self, container, path):
        if path not in (_SQLITE, f"{_ETCD}/member/wal", f"{_ETCD}/tombstone"):
            return container.read(path)
        replica = self.replica_of(container)
        if replica is None or (replica.store.kind == "sqlite") != (path == _SQLITE):
            return None
        if path == _SQLITE:
            return self.save_snapshot(replica)
        return b"" if replica.tombstone or path.endswith("wal") else None

    def write_file(self, container, path, content):
        if path == _SQLITE:
            self._become_only_member(container, "sqlite", self.snapshots[content])
        else:
            super().write_file(container, path, content)

    def _become_only_member(self, node, kind, source):
        replica = self.new_replica(kind, node.name, node.address, ca=source.store.ca, source=source)
        self.set_replica(node, replica)
        self.replace_cluster(replica.store)
        self.remember()

    # What runs

    def node_booted(self, node):
        self._run_entrypoint(node)

    def _run_entrypoint(self, node):
        """Waits, refuses or starts k3s, as our script does. k3d's own script always starts it."""
        ours = node.ours or node.read(_K3D_ENTRYPOINT)
        if ours and (node.read(_HOLD) or not node.read(_JOIN)):
            node.processes, node.crashing_since = {"entrypoint"}, None
        elif self._cannot_start(node):
            node.processes, node.crashing_since = set(), node.crashing_since or self.now
        else:
            node.processes, node.crashing_since = {"k3s"}, None
            self._start_k3s(node)

    def _cannot_start(self, node):
        replica, joined = self.replica_of(node), node.read(_JOINED) is not None
        if self.role_of(node) == WORKER:
            return joined and not node.read(_PASSWORD)
        if replica is None:
            return joined
        return replica.tombstone or _settings(node).get("token", replica.store.ca) != replica.store.ca

    def _start_k3s(self, node):
        replica, settings = self.replica_of(node), _settings(node)
        if self.role_of(node) == WORKER:
            if node.read(_KNOWN_SERVERS):
                self._write_credentials(node, settings.get("token") or node.read(_KNOWN_SERVERS).decode())
            return
        if replica is None and "server" not in settings:
            kind = "etcd" if settings.get("cluster-init") else "sqlite"
            replica = self.new_replica(kind, node.name, node.address, ca=settings.get("token"))
            self.set_replica(node, replica)
            self.bootstrap(replica.store)
        elif replica and replica.store.kind == "sqlite" and settings.get("cluster-init"):
            replica.store.kind = "etcd"
            replica.store.set_member(replica.number, address=node.address)
        if replica:
            self._write_credentials(node, replica.store.ca)

    def _write_credentials(self, node, ca):
        # The certificate has only what the product looks for in it: the node's address, in DER.
        names = base64.b64encode(b"\x87\x04" + ip_address(node.address or "0.0.0.0").packed)
        node.write(f"{_DATA}/agent/serving-kubelet.crt", b"-----BEGIN\n%s\n-----END" % names)
        for path in (_PASSWORD, _KNOWN_SERVERS, *((_TOKEN, _CA) if self.role_of(node) == CONTROL_PLANE else ())):
            node.write(path, ca.encode())
        if self.role_of(node) == CONTROL_PLANE:
            node.write("/output/kubeconfig.yaml", admin_kubeconfig(ca))

    def advance_node(self, node):
        if "k3s" not in node.processes:
            before = node.processes.copy()
            self._run_entrypoint(node)
            return node.processes != before
        replica = self.replica_of(node)
        if self.role_of(node) == WORKER:
            return not node.read(_KNOWN_SERVERS) and self._join(node)
        if replica is None:
            return self._join(node)
        changed = self.advance_member(node.name, replica, promotes=True)
        if replica.tombstone:
            self._run_entrypoint(node)
        return changed

    def _join(self, node):
        """Joins the cluster that the node's settings lead to, if that has its token and takes it now."""
        settings, apis = _settings(node), self.apis()
        address, balancer = urlsplit(settings.get("server", "")).hostname, self.containers.get(self.balancer_name)
        direct = [store for name, store in apis.items() if self.containers[name].address == address]
        stores = self.behind_balancer(apis) if balancer and balancer.address == address else direct
        store = next((store for store in stores if store.ca == settings.get("token")), None)
        if store is None:
            return False
        if self.role_of(node) == CONTROL_PLANE:
            if not self.takes_learner(store, node.address):
                return False
            self.add_member(store, node)
        self._write_credentials(node, store.ca)
        return True

    def member_runs(self, node):
        return "k3s" in node.processes and not node.paused

    def reaches_peers(self, node, replica):
        return replica.store.kind == "sqlite" or super().reaches_peers(node, replica)

    def store_of_kubelet(self, node, apis):
        """An agent that has joined knows every server, and no longer needs the address that it joined through."""
        if self.role_of(node) == CONTROL_PLANE:
            return apis.get(node.name)
        ca = (node.read(_KNOWN_SERVERS) or b"").decode()
        return next((store for store in apis.values() if store.ca == ca and "k3s" in node.processes), None)

    # Commands

    def node_command(self, node, argv, stdin):
        if "kubectl" in argv:
            return self._kubectl(node, argv, stdin)
        if "wget" in argv:
            runs = self._etcd_runs(node)
            return output(f"etcd_server_proposals_committed_total {self.replica_of(node).writes}" if runs else "")
        if argv[0] in ("mkdir", "rm"):
            return SUCCESS
        return self._script(node, argv[2], argv[4:]) if argv[0] == "sh" else None

    def _script(self, node, script, arguments):
        """Tells the product's scripts apart by a phrase of each."""
        if "echo waiting" in script:
            return output("running" if "k3s" in node.processes else "waiting")
        if "--cluster-reset" in script:
            return self._reset_cluster(node, arguments)
        if "cp -a" in script:
            return SUCCESS if self.replica_of(node) else failure("cp: No such file or directory")
        if "load-balancer.json" in script:
            node.delete(_JOINED, _KNOWN_SERVERS)
        elif "for name in db tls cred token" in script:
            node.delete(_JOINED, _TOKEN, _CA)
        else:
            return None
        self.set_replica(node, None)
        self.effect(f"{node.name} has its data set aside")
        return SUCCESS

    def _reset_cluster(self, node, flags):
        assert node.read(_HOLD), f"the entrypoint of {node.name} starts a second k3s beside the reset"
        path = next((flag.partition("=")[2] for flag in flags if flag.startswith("--cluster-reset-restore-path")), "")
        source = self.snapshots.get(node.read(path)[:-_CHECKSUM_BYTES]) if path else self.replica_of(node)
        if source is None or source.store.ca != _settings(node).get("token"):
            return failure("level=fatal: there is no data for this token")
        self._become_only_member(node, "etcd", source)
        self._write_credentials(node, source.store.ca)
        self.effect(f"{node.name} is the only member of a new etcd")
        return SUCCESS

    def _etcd_runs(self, node):
        replica = self.replica_of(node)
        return self.member_runs(node) and replica is not None and replica.store.kind == "etcd"

    def _kubectl(self, node, argv, stdin):
        verb, path = argv[argv.index("--raw") - 1], argv[argv.index("--raw") + 1]
        if "--server" in argv:
            return self._ask_etcd(node, path, stdin)
        store = self.apis().get(node.name)
        if store is None:
            return failure("The connection to the server was refused")
        reply = api_reply(self, store, _METHODS[verb], path, stdin)
        return failure("Error from server (NotFound)") if reply is None else output(json.dumps(reply))

    def _ask_etcd(self, node, path, stdin):
        if not self._etcd_runs(node):
            return failure("The connection to the server was refused")
        if path == "/members":
            return output(json.dumps(etcd_members(self, node)))
        return output(etcd_reply(self, node, path, json.loads(stdin)))

    # Faults

    def lose_data(self, name):
        """Only in a node that our entrypoint guards, in a cluster that has been made."""
        node = self.containers[name]
        if node.ours and node.read(_JOINED) is not None and self.replica_of(node) and not self.is_half_made():
            self.set_replica(node, None)
            if "k3s" in node.processes:
                self._run_entrypoint(node)


def _settings(node):
    return _parsed_settings(node.read(_JOIN) or b"")


@lru_cache(maxsize=64)
def _parsed_settings(content):
    pairs = (line.partition(": ") for line in content.decode().splitlines())
    return {key: json.loads(value) for key, _colon, value in pairs if value}
