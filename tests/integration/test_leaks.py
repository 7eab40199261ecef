"""The main playbooks at their most talkative, on clusters that are given every kind of secret."""

from __future__ import annotations

import json
import re
import tarfile
import uuid

import pytest

from support.live.clusters import Cluster, K3sCluster, attempt, docker, scratch_cluster
from support.live.fleet import PLAIN_OUTPUT, hosts_for
from support.live.leaks import check_free_of, inspect_data, key_of, lines_of_keys, watching_processes

pytestmark = pytest.mark.extended
KEYS = {
    "kind": "/etc/kubernetes/pki",
    "k3s": "/var/lib/rancher/k3s/server/tls",
    "microk8s": "/var/snap/microk8s/current/certs",
}
PULLER = {"kind": "containerd", "k3s": "k3s"}


def environment_of(container, program):
    script = 'for p in /proc/[0-9]*; do grep -qs "$0" "$p/cmdline" && cat "$p/environ"; done; true'
    return docker("exec", container, "sh", "-c", script, program).split("\0")


def search(secrets, diagnosis, output, commands, **more):
    with tarfile.open(diagnosis) as archive:
        places = {entry.name: text for entry in archive if (text := archive.extractfile(entry).read().decode())}
    places.update(output="".join(output), processes="\n".join(commands), **more)
    assert "kubelet" in places["processes"]
    check_free_of(secrets, places)
    # Join tokens are gone by now, so they are known by their shape, which the end of an event's name has too.
    tokens = re.compile(r"(?<![\w-])[a-z0-9]{6}\.[a-z0-9]{16}\b|K10[0-9a-f]{64}::\w+:\w")
    assert {name: found[0] for name, text in places.items() if (found := tokens.search(text))} == {}


@pytest.mark.parametrize("kind", [Cluster, K3sCluster], ids=["kind", "k3s"])
def test_no_secret_shows(kind, tmp_path):
    given = {name: uuid.uuid4().hex for name in ("proxy", "registry", "cached", "token")}
    proxy, name, output = f"http://me:{given['proxy']}@proxy.example.test:3128", kind.distribution, []
    registries = {"configs": {"registry.example.test": {"auth": {"username": "me", "password": given["registry"]}}}}
    registries["local"] = {"proxy": {"url": "http://upstream", "username": "me", "password": given["cached"]}}

    def play(playbook, **more):
        (tmp_path / "vars.json").write_text(json.dumps({**variables, **more}))
        command = ("ansible-playbook", "-vvv", "--diff", "-e", f"@{tmp_path}/vars.json", f"evenkeel.kube.{playbook}")
        done = attempt(*command, timeout=700, **PLAIN_OUTPUT)
        output.append(done.stdout + done.stderr)
        assert done.returncode == 0, output[-1][-6000:]

    with scratch_cluster("leaks", kind) as cluster, watching_processes() as commands:
        variables = {
            "evenkeel_cluster": cluster.name,
            "evenkeel_distribution": name,
            "evenkeel_snapshot": str(tmp_path / "snapshot.tar.gz"),
            "evenkeel_dest": str(tmp_path / "diagnosis.tar.gz"),
            **({"k3s_config": {"servers": {"token": given["token"]}}} if name == "k3s" else {}),
            f"{name}_env": {"HTTPS_PROXY": proxy},
            f"{name}_registries": registries,
            f"{name}_workers": 1,
        }
        for playbook in ("up", "backup", "stop", "start", "restore", "diagnose"):
            play(playbook)
        node, inspected = cluster.control_plane(), inspect_data()
        keys = lines_of_keys(docker("exec", node, "sh", "-c", f"cat {KEYS[name]}/*.key"))
        secrets = [*given.values(), *key_of(cluster.kubeconfig), *keys]
        assert f"HTTPS_PROXY={proxy}" in environment_of(node, PULLER[name])
        play("destroy")

    assert keys
    search(secrets, tmp_path / "diagnosis.tar.gz", output, commands, inspected=inspected)


@pytest.mark.parametrize("name", ["k3s", "microk8s"])
def test_no_secret_of_a_fleet_shows(name, tmp_path):
    given = {name: uuid.uuid4().hex for name in ("proxy", "registry", "token")}
    with hosts_for(name, 2, tmp_path) as fleet, watching_processes() as commands:
        fleet.servers, fleet.workers = fleet.hosts[:1], fleet.hosts[1:]
        login = {"username": "me", "password": given["registry"]}
        fleet.variables = {
            "evenkeel_snapshot": str(tmp_path / "snapshot.tar.gz"),
            "evenkeel_dest": str(tmp_path / "diagnosis.tar.gz"),
            "evenkeel_proxy": {"https_proxy": f"http://me:{given['proxy']}@proxy.example.test:3128"},
            "k3s_token": given["token"],
            f"{name}_registries": {"configs": {"registry.example.test": {"auth": login}}},
        }
        output = [
            fleet.play(playbook, "-vvv", "--diff").output for playbook in ("site", "backup", "restore", "diagnose")
        ]
        keys = lines_of_keys(fleet.shell(fleet.servers[0], f"cat {KEYS[name]}/*.key"))
        secrets = [*given.values(), *key_of(fleet.kubeconfig), *keys]
        output.append(fleet.play("reset", "-vvv", "--diff", evenkeel_confirm=fleet.name).output)

    assert keys
    search(secrets, tmp_path / "diagnosis.tar.gz", output, commands)
