"""k3s on a real etcd outside the cluster, with dual stack, a service environment and kubectl for the login user."""

from __future__ import annotations

import json
import time
from contextlib import closing

import pytest

from support.live.clusters import eventually, run
from support.live.etcds import Etcds
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

TOKEN = "opens-the-datastore"  # noqa: S105
RANGES = {"cluster-cidr": "10.42.0.0/16, fd00:42::/56", "service-cidr": "10.43.0.0/16,fd00:43::/112"}
AWKWARD = """it's "$HOME" \\n 100% #1"""
OWN_KUBECONFIG = """\
apiVersion: v1
kind: Config
current-context: other
clusters: [{name: other, cluster: {server: "https://other.invalid", certificate-authority: other.crt}}]
users: [{name: other, user: {token: their-own}}]
contexts: [{name: other, context: {cluster: other, user: other}}]
"""


def etcd_beside(fleet):
    """It listens on the lab's side of the hosts' network."""
    return closing(Etcds(fleet.folder, f"{fleet.address(fleet.hosts[0]).rpartition('.')[0]}.1"))


def as_login_user(fleet, host, command):
    return fleet.shell(host, f"runuser --login ops --command '{command}'")


def environment(fleet, host, unit):
    return fleet.shell(host, f"tr '\\0' '\\n' </proc/$(systemctl show -P MainPID {unit})/environ").splitlines()


def families(addresses):
    return [6 if ":" in address else 4 for address in addresses]


def check_pods_meet_over_ipv6(fleet, here, there):
    serve = "mkdir /tmp/w; echo hello >/tmp/w/index.html; busybox httpd -f -p 8080 -h /tmp/w"
    fleet.start_pod("web", serve, {"app": "web"}, nodeName=there)
    fleet.start_pod("client", "busybox sleep 3600", nodeName=here)
    spec = {"selector": {"app": "web"}, "ports": [{"port": 8080}], "ipFamilyPolicy": "RequireDualStack"}
    fleet.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec})
    fleet.kubectl("wait", "pods", "--all", "--for=condition=Ready", "--timeout=100s")
    pod = [entry["ip"] for entry in fleet.get("pod", "web")["status"]["podIPs"]]
    service = fleet.get("service", "web")["spec"]["clusterIPs"]
    assert (families(pod), families(service)) == ([4, 6], [4, 6])
    for address in (pod[1], service[1]):
        fetch = f"busybox timeout 3 busybox wget -qO- http://[{address}]:8080 || true"
        eventually(lambda: "hello" in fleet.kubectl("exec", "client", "--", "busybox", "sh", "-c", fetch), 40)  # noqa: B023


def test_a_dual_stack_cluster_on_an_external_etcd(tmp_path):
    with hosts_for("k3s", 3, tmp_path) as fleet, etcd_beside(fleet) as etcd:
        first, second, worker = fleet.hosts
        ipv6 = dict(zip(fleet.hosts, run(*fleet.control("ipv6"), *fleet.hosts).split()))
        tls, (url,) = etcd.require_certificates(), etcd.found("outside")
        files = dict(zip(("datastore-cafile", "datastore-certfile", "datastore-keyfile"), tls.values()))
        config = {"datastore-endpoint": url, **{key: f"/etc/{key}" for key in files}, **RANGES}
        for host in (first, second):
            for key, path in files.items():
                fleet.shell(host, f"echo '{(tmp_path / path).read_text()}' >/etc/{key}")
        fleet.shell(first, f"runuser -u ops -- mkdir ~ops/.kube; echo '{OWN_KUBECONFIG}' >~ops/.kube/config")
        fleet.shell(first, "chown ops ~ops/.kube/config")
        fleet.shell(worker, "ufw allow 22/tcp; ufw --force enable")
        fleet.servers, fleet.workers = [first, second], [worker]
        fleet.variables.update(k3s_config=config, k3s_env={"AWKWARD": AWKWARD}, k3s_user_kubectl=True)
        fleet.host_variables[second] = {"evenkeel_node_ip": f"{fleet.address(second)},{ipv6[second]}"}

        nowhere = {**config, "datastore-endpoint": f"postgres://k3s:hunter22@{etcd.free_url()[len('http://') :]}/k3s"}
        refused = fleet.play("site", "--check", "--diff", fails=True, k3s_config=nowhere)
        assert ("datastore_unreachable" in refused.codes, "hunter22" in refused.output) == (True, False)

        built = fleet.play()
        assert (built.result["cluster"]["healthy"], built.codes) == (True, set())
        assert built.result["cluster"]["datastore"] == {"type": "external", "quorum": None, "members": []}
        assert f"/registry/minions/{worker}" in etcd.ctl(["outside"], "get", "/registry/min", "--prefix", "--keys-only")
        assert fleet.play().changed == set()

        for host in fleet.hosts:
            node = fleet.get("node", host)
            internal = [entry["address"] for entry in node["status"]["addresses"] if entry["type"] == "InternalIP"]
            assert (internal, families(node["spec"]["podCIDRs"])) == ([fleet.address(host), ipv6[host]], [4, 6])
        check_pods_meet_over_ipv6(fleet, first, worker)
        fleet.shell(first, f"""python3 -c 'import socket; socket.create_connection(("{ipv6[worker]}", 10250), 5)'""")
        assert f"AWKWARD={AWKWARD}" in environment(fleet, worker, "k3s-agent")

        assert as_login_user(fleet, first, "kubectl config current-context; stat -c %U:%a .kube/config").split() == [
            "other",
            "ops:600",
        ]
        assert worker in as_login_user(fleet, first, f"kubectl --context {fleet.name} get nodes")
        # k3s issues a certificate by itself, as it does at any start shortly before the end of the old one.
        certificate = "/var/lib/rancher/k3s/server/tls/client-admin.crt"
        old = fleet.shell(second, f"cat {certificate}; rm {certificate}; systemctl restart k3s")
        new, given = fleet.shell(second, f"cat {certificate}"), as_login_user(fleet, second, "cat .kube/*/client.pem")
        assert (new != old, new in given) == (True, True)
        assert worker in as_login_user(fleet, second, "kubectl get nodes")

        assert "external_datastore" in fleet.play("backup", fails=True, evenkeel_snapshot=f"{tmp_path}/").codes
        fleet.variables["k3s_env"] = {"GOGC": 90}
        assert fleet.play().nodes("restart") == [first, second, worker]
        assert [line for line in environment(fleet, first, "k3s") if line.startswith(("GOGC", "AWK"))] == ["GOGC=90"]

        etcd.kill("outside")
        began = time.monotonic()
        assert "datastore_unreachable" in fleet.play(fails=True).codes
        assert time.monotonic() - began < 60

        assert "external_datastore" in fleet.play("reset", evenkeel_confirm=fleet.name).codes
        left = fleet.shell(first, "ls ~ops/.kube /etc/profile.d; cat ~ops/.kube/config")
        assert ("their-own" in left, "other.crt" in left, "evenkeel" in left) == (True, True, False)
        assert fleet.shell(second, "ls -A --ignore=cache ~ops/.kube") == ""


def test_k3s_ansibles_cluster_on_an_external_etcd_is_taken_over_and_maintained(tmp_path):
    with hosts_for("k3s", 2, tmp_path) as fleet, etcd_beside(fleet) as etcd:
        first, second = fleet.hosts
        (url,), (empty,) = etcd.found("outside"), etcd.found("empty")

        def play(playbook="site", *, servers=fleet.hosts, fails=False, **extra):
            variables = {
                "token": TOKEN,
                "use_external_database": True,
                "extra_server_args": f"--datastore-endpoint={url}",
                "user_kubectl": True,
                "evenkeel_cluster": fleet.name,
            }
            group = {"server": {"hosts": {host: fleet.machines[host] for host in servers}}}
            (tmp_path / "inventory.json").write_text(
                json.dumps({"k3s_cluster": {"children": group, "vars": variables}})
            )
            fleet.servers = list(servers)
            return fleet.play(playbook, controller=tmp_path, fails=fails, **extra)

        run(*fleet.control("install-k3s"), first, "server", f"--datastore-endpoint={url}", K3S_TOKEN=TOKEN, timeout=300)
        fleet.shell(first, "install -d -o ops ~ops/.kube; install -o ops /etc/rancher/k3s/k3s.yaml ~ops/.kube/config")
        fleet.servers = [first]
        starts = fleet.starts()
        play(servers=[first])
        assert fleet.starts() == starts
        assert as_login_user(fleet, first, "kubectl config current-context") == fleet.name

        # On this host, the same endpoint leads to an empty etcd.
        detour = f"OUTPUT -p tcp --dport {url.rpartition(':')[2]} -j DNAT --to {empty[len('http://') :]}"
        fleet.shell(second, f"iptables -t nat -A {detour}")
        assert "found another datastore" in play(fails=True).output
        assert fleet.attempt(second, "systemctl is-active k3s || systemctl is-enabled k3s").returncode
        fleet.shell(second, f"iptables -t nat -D {detour}")
        assert len(play().result["cluster"]["nodes"]) == 2

        assert sorted(play("reboot").nodes("reboot")) == [first, second]
        assert "external_datastore" in play("upgrade", k3s_version="v1.31.4+k3s2").codes
        assert {node["status"]["nodeInfo"]["kubeletVersion"] for node in fleet.get("nodes")["items"]} == {
            "v1.31.4+k3s2"
        }
        play("remove_node", evenkeel_remove=first)
        assert fleet.kubectl("get", "nodes", "--output=name").split() == [f"node/{second}"]

        identity = fleet.get("namespace", "default")["metadata"]["uid"]
        play("reset", servers=[second], evenkeel_confirm=fleet.name)
        assert "encrypted with different token" in play(servers=[second], fails=True, token="another-one").output  # noqa: S106
        assert play(servers=[second]).result["cluster"]["healthy"]
        assert fleet.get("namespace", "default")["metadata"]["uid"] == identity
