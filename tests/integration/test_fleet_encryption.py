"""Turning on k3s's secrets-encryption in a cluster that has run without it."""

from __future__ import annotations

import base64
import json

import pytest

from support.live.clusters import eventually
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

SERVER = "/var/lib/rancher/k3s/server"
ETCDCTL = (
    f"/usr/libexec/k3s/etcdctl --endpoints=https://127.0.0.1:2379 --cacert={SERVER}/tls/etcd/server-ca.crt"
    f" --cert={SERVER}/tls/etcd/client.crt --key={SERVER}/tls/etcd/client.key"
)
TEXT = "for-nobody-to-read"
ENCRYPTED = b"k8s:enc:aescbc:v1:"


def stored(fleet):
    """Returns each Secret as etcd has it, by namespace and name."""
    listing = json.loads(fleet.shell(fleet.servers[0], f"{ETCDCTL} get --prefix /registry/secrets/ -w json"))
    pairs = ((base64.b64decode(entry["key"]).decode(), base64.b64decode(entry["value"])) for entry in listing["kvs"])
    return {key.removeprefix("/registry/secrets/"): value for key, value in pairs}


def read_on(fleet, host, name):
    """Asks the host's own API server."""
    return base64.b64decode(fleet.shell(host, f"k3s kubectl get secret {name} -o jsonpath={{.data.text}}")).decode()


def create_on(fleet, host, name):
    fleet.shell(host, f"k3s kubectl create secret generic {name} --from-literal=text={TEXT}")


def test_site_encrypts_the_secrets_of_a_running_cluster_with_a_key_that_every_server_has(tmp_path):
    with hosts_for("k3s", 3, tmp_path) as fleet:
        fleet.servers = fleet.hosts
        fleet.variables = {"k3s_preflight": False, "k3s_version": "v1.34.6+k3s1"}
        fleet.play()
        create_on(fleet, fleet.servers[0], "earlier")
        assert TEXT.encode() in stored(fleet)["default/earlier"]

        fleet.variables["k3s_config"] = {"secrets-encryption": True}
        played = fleet.play("site", "-vvv")
        assert played.result["cluster"]["healthy"], played.result["problems"]
        for host in fleet.servers:
            create_on(fleet, host, host)
        secrets = stored(fleet)
        assert [name for name, value in secrets.items() if not value.startswith(ENCRYPTED)] == []
        assert TEXT.encode() not in secrets["default/earlier"]
        for host in fleet.servers:
            assert {read_on(fleet, host, name) for name in ("earlier", *fleet.servers)} == {TEXT}
        (config,) = {fleet.shell(host, f"cat {SERVER}/cred/encryption-config.json") for host in fleet.servers}
        (key,) = json.loads(config)["resources"][0]["providers"][0]["aescbc"]["keys"]
        assert key["secret"] not in played.output

        starts = fleet.starts()
        assert (fleet.play().changed, fleet.starts()) == (set(), starts)

        (maker,) = played.nodes("encrypt_secrets")
        other = next(host for host in fleet.servers if host != maker)
        fleet.reboot(other)
        eventually(lambda: fleet.attempt(other, "systemctl is-active k3s").returncode == 0)
        assert read_on(fleet, other, "earlier") == TEXT


def test_no_secret_is_lost_if_the_run_is_killed_and_the_server_restarts_once_the_key_is_in_use(tmp_path):
    with hosts_for("k3s", 1, tmp_path) as fleet:
        (server,) = fleet.servers = fleet.hosts
        fleet.variables = {"k3s_preflight": False, "k3s_version": "v1.34.6+k3s1"}
        fleet.play()
        create_on(fleet, server, "earlier")

        fleet.variables["k3s_config"] = {"secrets-encryption": True}
        fleet.kill_at("site", r"(?i)TASK .*encrypt.secrets", after=5)
        eventually(lambda: "aescbckey-" in fleet.shell(server, f"cat {SERVER}/cred/encryption-config.json"), 20)
        # The API server has yet to read the key.
        assert TEXT.encode() in stored(fleet)["default/earlier"]

        def encrypts():
            fleet.shell(server, "k3s kubectl delete secret meanwhile --ignore-not-found")
            create_on(fleet, server, "meanwhile")
            return stored(fleet)["default/meanwhile"].startswith(ENCRYPTED)

        eventually(encrypts, 90)
        assert fleet.shell(server, f"cat {SERVER}/cred/encryption-state.json").startswith("prepare-")
        fleet.shell(server, "systemctl restart k3s")
        assert read_on(fleet, server, "meanwhile") == TEXT

        assert fleet.play().result["cluster"]["healthy"]
        assert [name for name, value in stored(fleet).items() if not value.startswith(ENCRYPTED)] == []
        assert {read_on(fleet, server, name) for name in ("earlier", "meanwhile")} == {TEXT}
        assert fleet.play().changed == set()

        # As if k3s had stopped between writing the file and storing it.
        fleet.shell(server, f"systemctl stop k3s; echo rotate-0a1b >{SERVER}/cred/encryption-state.json")
        assert "encryption-state.json newer than datastore" in fleet.play(fails=True, k3s_timeout=40).result["msg"]
        fleet.shell(server, f"mv {SERVER}/cred/encryption-state.json /root")
        assert fleet.play().result["cluster"]["healthy"]
        assert read_on(fleet, server, "earlier") == TEXT
