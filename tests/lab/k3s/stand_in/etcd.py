"""This server's member of the embedded etcd: starting, joining, promoting learners and being removed."""

from __future__ import annotations

import json
import os
import secrets
import subprocess
import time
from urllib.parse import urlsplit

import yaml

from . import pki
from .runtime import HOME, FatalError, RetryError, background, every, info, log, retry, run, spawn, write
from .web import Client, StatusError

LEARNER_PATIENCE = 300


def peer_host(member):
    return urlsplit(member["peerURLs"][0]).hostname


class Gateway(Client):
    """etcd's JSON API."""

    def ask(self, path, timeout=5, **body):
        return self.call("POST", f"/v3/{path}", body, timeout=timeout)

    def members(self):
        return self.ask("cluster/member/list", timeout=2)["members"]


class Member:
    def __init__(self, options):
        self.options = options
        self.folder = options.db / "etcd"
        self.tls = options.tls / "etcd"
        self.peer_url = f"https://{options.address}:2380"
        self.gateway = None
        self.learners = {}

    @property
    def initialized(self):
        return (self.folder / "member/wal").is_dir()

    @property
    def name(self):
        return (self.folder / "name").read_text()

    def rename(self):
        write(self.folder / "name", f"{self.options.node_name}-{secrets.token_hex(4)}")

    def ensure_name(self):
        if not (self.folder / "name").exists():
            self.rename()

    def set_aside(self, label):
        self.folder.rename(self.folder.with_name(f"etcd-{label}{int(time.time())}"))

    def heed_tombstone(self):
        if (self.folder / "tombstone").exists():
            info("tombstone file has been detected, removing data dir to rejoin the cluster")
            self.set_aside("backup")

    def prepare(self):
        self.ensure_name()
        self.folder.chmod(0o700)
        hosts = ["localhost", "127.0.0.1", "::1", self.options.address, self.options.node_name]
        pki.maintain(self.tls / "client", self.tls / "server-ca", "etcd-client")
        pki.maintain(self.tls / "server-client", self.tls / "server-ca", "etcd-server", hosts=hosts)
        pki.maintain(self.tls / "peer-server-client", self.tls / "peer-ca", "etcd-peer", hosts=hosts)
        self.gateway = Gateway("https://127.0.0.1:2382", (self.tls / "server-ca.crt").read_text(), self.tls / "client")

    def etcdctl(self, endpoints, *arguments):
        trust = [f"--cacert={self.tls}/server-ca.crt", f"--cert={self.tls}/client.crt", f"--key={self.tls}/client.key"]
        return run(HOME / "etcdctl", f"--endpoints={','.join(endpoints)}", *trust, *arguments)

    def start(self, supervisor):
        """`supervisor` is the server to join through, if any."""
        peers = []
        if supervisor:
            peers = retry("Waiting for other members to finish joining etcd cluster", self.join, supervisor, pause=1)
            info(f"Starting etcd to join cluster with members {peers}")
        else:
            info(f"Starting etcd for {'existing cluster member' if self.initialized else 'new cluster'}")
        write(self.folder / "config", yaml.safe_dump(self.configuration(peers)))
        background(self.serve)
        background(every, 2, "Failed to check local etcd status for learner management", self.manage_learners)

    def join(self, supervisor):
        """Become a learner, and return the other members."""
        members = supervisor.call("GET", "/db/info")["members"]
        peers, listed = [], False
        for member in members:
            name = member.get("name", "")
            if name != self.name and name.rpartition("-")[0] == self.options.node_name:
                (self.folder / "name").unlink()
                raise FatalError(
                    "etcd cluster join failed: duplicate node name found, please use a unique name for this node"
                )
            if name in {"", self.name} and peer_host(member) == self.options.address:
                listed = True
            else:
                peers.append(f"{name}={member['peerURLs'][0]}")
        if not listed:
            info(f"Adding member {self.name}={self.peer_url} to etcd cluster {peers}")
            voters = [member for member in members if not member.get("isLearner")]
            self.add_learner([url for member in voters for url in member.get("clientURLs", [])])
        return peers

    def add_learner(self, endpoints):
        try:
            self.etcdctl(endpoints, "member", "add", self.name, "--learner", f"--peer-urls={self.peer_url}")
        except RetryError as error:
            if "too many learner" in str(error) or "unhealthy cluster" in str(error):
                raise
            raise FatalError(f"etcd cluster join failed: {error}") from None

    def configuration(self, peers):
        def trust(stem, authority):
            files = {"cert-file": f"{stem}.crt", "key-file": f"{stem}.key", "trusted-ca-file": f"{authority}.crt"}
            return {key: str(self.tls / name) for key, name in files.items()} | {"client-cert-auth": True}

        address = self.options.address
        exposed = f",http://{address}:2381" if self.options["etcd-expose-metrics"] else ""
        settings = {
            "name": self.name,
            "data-dir": str(self.folder),
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join([*peers, f"{self.name}={self.peer_url}"]),
            "initial-cluster-state": "existing" if peers else "new",
            "advertise-client-urls": f"https://{address}:2379",
            "listen-client-urls": f"https://127.0.0.1:2379,https://{address}:2379",
            "listen-client-http-urls": "https://127.0.0.1:2382",
            "listen-metrics-urls": f"http://127.0.0.1:2381{exposed}",
            "listen-peer-urls": f"https://127.0.0.1:2380,{self.peer_url}",
            "client-transport-security": trust("server-client", "server-ca"),
            "peer-transport-security": trust("peer-server-client", "peer-ca"),
            "election-timeout": 5000,
            "heartbeat-interval": 500,
            "snapshot-count": 10000,
            "enable-grpc-gateway": True,
        }
        for argument in self.options["etcd-arg"]:
            key, _, value = argument.removeprefix("--").partition("=")
            settings[key] = yaml.safe_load(value)
        return settings

    def serve(self):
        process = spawn(HOME / "etcd", [f"--config-file={self.folder}/config"], stderr=subprocess.PIPE)
        removed = panicked = False
        for line in process.stderr:
            os.write(2, line)
            removed = removed or b"the member has been permanently removed from the cluster" in line
            panicked = panicked or line.startswith((b"panic: ", b"fatal error: "))
        status = process.wait()
        if panicked:
            # In k3s it is the one process that panics, so no line follows.
            os._exit(status)
        if not removed:
            raise FatalError("etcd stopped")
        # k3s lives on without it, until a controller loses its lease.
        write(self.folder / "tombstone", "")
        info("this node has been removed from the cluster please restart k3s to rejoin the cluster")

    def test(self):
        status = self.gateway.ask("maintenance/status")
        if status.get("isLearner"):
            raise RetryError("this server has not yet been promoted from learner to voting member")
        if "leader" not in status:
            raise RetryError("etcdserver: no leader")
        found = [f"{member.get('name', '')}={member['peerURLs'][0]}" for member in self.gateway.members()]
        expected = f"{self.name}={self.peer_url}"
        if expected not in found:
            raise RetryError(
                f"this server is a not a member of the etcd cluster. Found [{' '.join(found)}], expect: {expected}"
            )

    def leads(self):
        status = self.gateway.ask("maintenance/status")
        return status.get("leader") == status["header"]["member_id"]

    def manage_learners(self):
        if not self.leads():
            return
        learners = [member for member in self.gateway.members() if member.get("isLearner")]
        self.learners = {member["ID"]: self.learners.get(member["ID"], time.monotonic()) for member in learners}
        for member in learners:
            try:
                self.gateway.ask("cluster/member/promote", ID=member["ID"])
                info(f"Promoted learner {member.get('name', '')}")
            except StatusError:
                if time.monotonic() - self.learners[member["ID"]] > LEARNER_PATIENCE:
                    self.gateway.ask("cluster/member/remove", ID=member["ID"])
                    log("warning", f"Removed learner {member.get('name', '')} from etcd cluster")

    def remove_peer(self, name, address):
        """Unless both match one member, nothing happens and nothing is said."""
        for member in self.gateway.members():
            if member.get("name") == name and peer_host(member) == address:
                info(f"Removing name={name} id={member['ID']} address={address} from etcd")
                self.gateway.ask("cluster/member/remove", ID=member["ID"])

    def describe(self):
        """The body of /db/info, where IDs are numbers."""
        return json.dumps({"members": [member | {"ID": int(member["ID"])} for member in self.gateway.members()]})
