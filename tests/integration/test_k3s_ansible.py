"""Inventories that were written for k3s-ansible, on test hosts."""

from __future__ import annotations

import json

import pytest
import yaml

from support.live.clusters import eventually, run
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

TOKEN = "written-for-k3s-ansible"  # noqa: S105
SERVER_ARGS = "--secrets-encryption --kubelet-arg max-pods=77"
REGISTRIES = "mirrors:\n  docker.io:\n    endpoint: [https://mirror.example.test]\n"
MANIFEST = "apiVersion: v1\nkind: Secret\nmetadata: {name: extra, namespace: default}\nstringData: {a: in-the-clear}\n"


def write_inventory(fleet, **more):
    """As k3s-ansible's README has it, with no variable of ours. Returns the folder."""
    server, agent = fleet.hosts
    fleet.servers, fleet.workers, fleet.kubeconfig = [server], [agent], fleet.folder / "kubeconfig.yaml"
    (fleet.folder / "extra.yaml").write_text(MANIFEST)
    variables = {
        "k3s_version": "v1.31.4+k3s1",
        "token": TOKEN,
        "api_endpoint": "{{ hostvars[groups['server'][0]]['ansible_host'] | default(groups['server'][0]) }}",
        "extra_server_args": SERVER_ARGS,
        "server_config_yaml": "cluster-cidr: 10.77.0.0/16\n",
        "extra_agent_args": "--node-ip={{ ansible_facts['default_ipv4']['address'] }}",
        "agent_config_yaml": "node-label:\n  - tier=web\n",
        "registries_config_yaml": REGISTRIES,
        "extra_manifests": ["extra.yaml"],
        "extra_service_envs": ["GOGC=90"],
        "kubeconfig": "kubeconfig.yaml",
        **more,
    }
    groups = {name: {"hosts": {host: fleet.machines[host]}} for name, host in (("server", server), ("agent", agent))}
    (fleet.folder / "inventory.json").write_text(json.dumps({"k3s_cluster": {"children": groups, "vars": variables}}))
    return fleet.folder


@pytest.fixture
def fleet(tmp_path, monkeypatch):
    with hosts_for("k3s", 2, tmp_path) as hosts:
        monkeypatch.chdir(tmp_path)
        yield hosts


def test_its_inventory_builds_the_cluster_that_it_describes(fleet):
    server, agent = fleet.hosts
    ca = fleet.folder / "ca.pem"
    folder = write_inventory(
        fleet, registries_config_yaml=f"{REGISTRIES}configs:\n  a.test:\n    tls: {{ca_file: {ca}}}\n"
    )
    assert "bad_variable" in fleet.play("site", "--check", controller=folder, fails=True).codes

    ca.write_text("-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n")
    built = fleet.play("site", "--diff", "-vvv", controller=folder)
    assert built.result["cluster"]["healthy"]
    assert TOKEN not in built.output
    assert fleet.shell(server, "cat /var/lib/rancher/k3s/server/token").endswith(f":{TOKEN}")

    eventually(lambda: "secret/extra" in fleet.kubectl("get", "secrets", "--output=name"))
    stored = fleet.shell(server, "cat /var/lib/rancher/k3s/server/db/etcd/member/wal/*.wal | tr -cd '[:print:]'")
    assert ("k8s:enc:aescbc:v1" in stored, "in-the-clear" in stored) == (True, False)

    first, second = (fleet.get("node", host) for host in fleet.hosts)
    assert (first["status"]["capacity"]["pods"], second["spec"]["podCIDR"][:6]) == ("77", "10.77.")
    assert second["metadata"]["labels"]["tier"] == "web"
    assert "GOGC=90" in fleet.shell(agent, "tr '\\0' ' ' </proc/$(systemctl show -P MainPID k3s-agent)/environ")
    sent = yaml.safe_load(fleet.shell(agent, "cat /etc/rancher/k3s/registries.yaml"))["configs"]["a.test"]["tls"]
    assert fleet.shell(agent, f"cat {sent['ca_file']}") == ca.read_text().strip()
    assert fleet.play(controller=folder).changed == set()


def test_its_cluster_is_taken_over_with_the_same_inventory(fleet):
    server, agent = fleet.hosts
    folder, address = write_inventory(fleet, k3s_server_location="/srv/k3s"), fleet.address(server)
    configs = {
        server: f"cluster-cidr: 10.77.0.0/16\ntls-san: {address}\ntoken: {TOKEN}\n",
        agent: "node-label:\n  - tier=web\n",
    }
    arguments = {
        server: ["server", *SERVER_ARGS.split()],
        agent: ["agent", "--server", f"https://{address}:6443", f"--node-ip={fleet.address(agent)}"],
    }
    # What its roles do, in their order.
    for host, unit in ((server, "k3s"), (agent, "k3s-agent")):
        fleet.shell(
            host,
            "mkdir -p /srv/k3s/server/manifests /var/lib/rancher /etc/rancher/k3s\n"
            "ln -s /srv/k3s /var/lib/rancher/k3s\n"
            f"printf %s '{MANIFEST}' >/srv/k3s/server/manifests/extra.yaml\n"
            f"printf %s '{REGISTRIES}' >/etc/rancher/k3s/registries.yaml\n"
            f"printf %s '{configs[host]}' >/etc/rancher/k3s/config.yaml",
        )
        run(*fleet.control("install-k3s"), host, *arguments[host], INSTALL_K3S_SKIP_START="true", timeout=300)
        lines = f"GOGC=90\nK3S_TOKEN={TOKEN}" if host == agent else "GOGC=90"
        fleet.shell(host, f"echo '{lines}' >>/etc/systemd/system/{unit}.service.env; systemctl restart {unit}")
    kubeconfig = fleet.shell(server, "cat /etc/rancher/k3s/k3s.yaml").replace("127.0.0.1", address)
    fleet.kubeconfig.write_text(kubeconfig)

    starts, manifests = fleet.starts(), fleet.shell(server, "ls /srv/k3s/server/manifests")
    taken = fleet.play(controller=folder)
    assert {step["action"] for step in taken.result["steps"]} <= {
        "prepare",
        "configure",
        "await_service",
        "await_ready",
        "await_dns",
    }
    assert (fleet.starts(), fleet.shell(server, "ls /srv/k3s/server/manifests")) == (starts, manifests)
    assert fleet.kubeconfig.read_text() == kubeconfig
    assert fleet.play(controller=folder).changed == set()
