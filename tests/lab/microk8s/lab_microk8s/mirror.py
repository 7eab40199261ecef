"""The private etcd that holds Kubernetes' data. Its members are kept the same as dqlite's voters."""

from __future__ import annotations

import contextlib
import hashlib
import shutil
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

from stand_in.runtime import RetryError, info, run
from stand_in.web import Client

from . import dqlite
from .layout import DB, PROGRAMS

CLIENT_PORT, PEER_PORT = 19002, 19003
FOLDER = DB / "lab-etcd"


def call(ip, action, **body):
    return Client(f"http://{ip}:{CLIENT_PORT}").call("POST", f"/v3/cluster/member/{action}", body, timeout=2)


def ip_of(member):
    return urlsplit(member["peerURLs"][0]).hostname


def is_reachable(ip):
    with contextlib.suppress(OSError), socket.create_connection((ip, PEER_PORT), timeout=1):
        return True
    return False


def open_ports():
    """MicroK8s has no such ports, so nobody can be expected to open them in a firewall."""
    rule = ["INPUT", "-p", "tcp", "--dport", f"{CLIENT_PORT}:{PEER_PORT}", "-j", "ACCEPT"]
    try:
        run("iptables", "-C", *rule)
    except RetryError:
        run("iptables", "-I", *rule)


def voters_of(members):
    return {ip_of(member) for member in members if not member.get("isLearner")}


class Mirror:
    def __init__(self, ip):
        self.ip = ip
        self.peer_url = f"http://{ip}:{PEER_PORT}"
        # In every member's name, so that another cluster at a remembered address is not taken for ours.
        self.cluster = hashlib.sha256((DB / "cluster.crt").read_bytes()).hexdigest()[:8]
        self.name = f"{self.cluster}-{dqlite.load('info.yaml')['ID']:x}"
        self.process = None
        self.voters = set()
        open_ports()

    def targets(self):
        return [(ip, CLIENT_PORT) for ip in sorted(self.voters, key=lambda ip: ip != self.ip)]

    def start(self, *extra):
        client_url = f"http://{self.ip}:{CLIENT_PORT}"
        settings = {
            "name": self.name,
            "data-dir": FOLDER,
            "listen-client-urls": client_url,
            "advertise-client-urls": client_url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": f"{self.name}={self.peer_url}",
            "initial-cluster-token": self.cluster,
            "strict-reconfig-check": "false",
            # When a container's power is cut, the machine's page cache keeps its writes. A VM loses them.
            "unsafe-no-fsync": "true" if Path("/run/systemd/container").exists() else "false",
            "log-level": "error",
        }
        flags = [f"--{key}={value}" for key, value in settings.items()]
        self.process = subprocess.Popen([PROGRAMS / "etcd", *flags, *extra])

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def discard(self):
        self.stop()
        shutil.rmtree(FOLDER, ignore_errors=True)

    def survey(self, ips):
        """An address that answers for a quorum, and the members."""
        for ip in sorted(ips, key=lambda ip: (ip not in self.voters, ip != self.ip)):
            if ip != self.ip or self.process:
                with contextlib.suppress(RetryError):
                    members = call(ip, "list", linearizable=True)["members"]
                    if any(member.get("name", "").startswith(self.cluster) for member in members):
                        return ip, members
        return None, []

    def step(self, dqlite_members):
        """Make at most one change. Return whether etcd's members are dqlite's voters."""
        if self.process and self.process.poll() is not None:
            self.process = None
        known = {dqlite.ip_of(member) for member in dqlite_members}
        wanted = {dqlite.ip_of(member) for member in dqlite_members if member["Role"] == 0}
        remembered = {dqlite.ip_of(member) for member in dqlite.load("cluster.yaml") or []}
        via, members = self.survey((known or remembered) | self.voters | {self.ip})
        if not via:
            self.without_quorum(known, wanted)
            return False
        own = next((member for member in members if member.get("name") == self.name), None)
        if own and ip_of(own) != self.ip:
            call(via, "update", ID=own["ID"], peerURLs=[self.peer_url])
            return False
        if any(member is not own and ip_of(member) == "127.0.0.1" for member in members):
            # The first node has yet to give its member its new address, and that member must not be pruned.
            return False
        self.voters = voters_of(members)
        own = own or next((member for member in members if ip_of(member) == self.ip), None)
        if wanted:
            self.follow(via, own, wanted)
            self.prune(via, members, wanted)
        return wanted == self.voters and len(members) == len(wanted)

    def without_quorum(self, known, wanted):
        if not self.process:
            if FOLDER.exists():
                self.start()
        elif self.ip == min(wanted, default=None):
            # An etcd that has started without quorum answers only on its peer port.
            voters = voters_of(Client(self.peer_url).call("GET", "/members", timeout=2))
            lost = {ip for ip in voters - known if not is_reachable(ip)}
            if self.ip in voters and 2 * len(lost) >= len(voters):
                info("dqlite has been reconfigured without most of its voters, so etcd is too")
                self.stop()
                self.start("--force-new-cluster")

    def follow(self, via, own, wanted):
        """Bring this node in as a learner and promote it, or drop the data of a member that was removed."""
        if not own:
            self.discard()
            if self.ip in wanted:
                members = call(via, "add", peerURLs=[self.peer_url], isLearner=True)["members"]
                names = [self.name if ip_of(member) == self.ip else member.get("name") for member in members]
                peers = ",".join(f"{name}={member['peerURLs'][0]}" for name, member in zip(names, members))
                self.start(f"--initial-cluster={peers}", "--initial-cluster-state=existing")
        elif not self.process:
            if own.get("name") == self.name and FOLDER.exists():
                self.start()
            else:
                call(via, "remove", ID=own["ID"])
        elif own.get("isLearner"):
            call(via, "promote", ID=own["ID"])

    def prune(self, via, members, wanted):
        """A live voter stays until its successor has the data."""
        for member in members:
            ip = ip_of(member)
            if ip not in wanted and (wanted <= self.voters or member.get("isLearner") or not is_reachable(ip)):
                call(via, "remove", ID=member["ID"])
                return
