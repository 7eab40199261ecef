"""Real etcd members on loopback, and a view of them that does not go through the collection."""

from __future__ import annotations

import json
import socket
import subprocess
import time
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# Outgoing connections come from 127.0.0.1, so none can take a port here between choosing it and using it.
HOST = "127.0.0.77"


def until(check, what, seconds=30):
    end = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < end, f"Timed out waiting for {what}"
        time.sleep(0.1)
    return found


def issue(folder, name, authority=None, host=HOST):
    """Writes NAME.crt and NAME.key. Without an authority, it makes one."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer, signer = authority or (subject, key)
    certificate = (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=1))
        .add_extension(x509.BasicConstraints(ca=authority is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address(host))]), critical=False)
        .sign(signer, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    (folder / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (folder / f"{name}.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return subject, key


class Etcds:
    def __init__(self, folder, host=HOST):
        self.folder, self._host = folder, host
        self.client, self.peer, self._processes, self._ports = {}, {}, {}, set()
        self._scheme, self._server_flags, self._client_flags = "http", [], []

    def require_certificates(self):
        """Returns the module's options for a client."""
        authority = issue(self.folder, "ca")
        for name in ("server", "client"):
            issue(self.folder, name, authority, self._host)
        ca, server, client = (self.folder / name for name in ("ca.crt", "server", "client"))
        self._scheme = "https"
        self._server_flags = [f"--trusted-ca-file={ca}", f"--cert-file={server}.crt", f"--key-file={server}.key"]
        self._server_flags.append("--client-cert-auth")
        self._client_flags = [f"--cacert={ca}", f"--cert={client}.crt", f"--key={client}.key"]
        return {"ca_cert": str(ca), "client_cert": f"{client}.crt", "client_key": f"{client}.key"}

    def free_url(self, scheme="http"):
        while True:
            with socket.socket() as probe:
                probe.bind((self._host, 0))
                port = probe.getsockname()[1]
            if port not in self._ports:
                self._ports.add(port)
                return f"{scheme}://{self._host}:{port}"

    def reserve(self, name):
        self.client[name], self.peer[name] = self.free_url(self._scheme), self.free_url()
        return [self.peer[name]]

    def found(self, *names):
        initial = ",".join(f"{name}={self.reserve(name)[0]}" for name in names)
        for name in names:
            self.start(name, initial, "new")
        until(lambda: self.ctl(names, "endpoint", "health", check=False), "etcd to start")
        self.ctl(names, "put", "kept", "from before")
        return [self.client[name] for name in names]

    def start(self, name, initial_cluster, state="existing"):
        flags = {
            "name": name,
            "data-dir": self.folder / name,
            "listen-client-urls": self.client[name],
            "advertise-client-urls": self.client[name],
            "listen-peer-urls": self.peer[name],
            "initial-advertise-peer-urls": self.peer[name],
            "initial-cluster": initial_cluster,
            "initial-cluster-state": state,
            "unsafe-no-fsync": "true",
        }
        argv = ["etcd", *(f"--{flag}={value}" for flag, value in flags.items()), *self._server_flags]
        with (self.folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(argv, stdout=log, stderr=log)

    def kill(self, *names):
        for name in names:
            process = self._processes.pop(name)
            process.kill()
            process.wait()

    def close(self):
        self.kill(*self._processes)

    def ctl(self, names, *arguments, check=True):
        endpoints = ",".join(self.client[name] for name in names)
        argv = ["etcdctl", f"--endpoints={endpoints}", *self._client_flags, *arguments]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=30, check=False)
        assert not (check and done.returncode), done.stderr
        return None if done.returncode else done.stdout or done.stderr

    def members(self, via):
        """By name, which is empty until a member first starts: its hexadecimal id, if it votes, its peer URLs."""
        listed = json.loads(self.ctl([via], "member", "list", "-w", "json"))["members"]
        return {m.get("name", ""): (f"{m['ID']:x}", not m.get("isLearner"), m["peerURLs"]) for m in listed}

    def voters(self, via):
        return sorted(name for name, (_id, votes, _urls) in self.members(via).items() if votes)

    def status(self, name):
        return json.loads(self.ctl([name], "endpoint", "status", "-w", "json"))[0]["Status"]

    def leader(self, via):
        leader = until(lambda: self.status(via).get("leader"), "a leader")
        return next(name for name, (hex_id, *_rest) in self.members(via).items() if hex_id == f"{leader:x}")

    def kept(self, via):
        return self.ctl([via], "get", "kept", "--print-value-only").strip()
