"""Faults on a fleet of three k3s servers: each is healed in one run, or named in time. They follow one another."""

from __future__ import annotations

import json
import time

import pytest

from support.live.clusters import eventually
from support.live.damage import add_webhook
from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

# The inventory knows the third server by this name, and reaches it by no address that its Node has.
ALIAS = "machine-c"
QUOTA = 24 << 20
# Overwrites one key until etcd's history has filled its quota.
FILL_ETCD = """python3 - <<'END'
import base64, http.client, json, ssl
tls = "/var/lib/rancher/k3s/server/tls/etcd"
context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
context.load_verify_locations(f"{tls}/server-ca.crt")
context.load_cert_chain(f"{tls}/client.crt", f"{tls}/client.key")
etcd = http.client.HTTPSConnection("127.0.0.1:2382", context=context)
body = json.dumps({"key": "ZmlsbGVy", "value": base64.b64encode(bytes(500_000)).decode()})
for attempt in range(200):
    etcd.request("POST", "/v3/kv/put", body)
    if b"space exceeded" in etcd.getresponse().read():
        break
else:
    raise SystemExit("etcd is not full")
END"""


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with hosts_for("k3s", 3, tmp_path_factory.mktemp("fleet")) as fleet:
        third = fleet.machines[fleet.hosts[2]]
        options = f"{third.get('ansible_ssh_common_args', '')} -o HostName={fleet.address(fleet.hosts[2])}"
        fleet.machines[ALIAS] = {**third, "ansible_host": ALIAS, "ansible_ssh_common_args": options}
        fleet.servers = [*fleet.hosts[:2], ALIAS]
        fleet.variables = {"k3s_config": {"etcd-arg": [f"quota-backend-bytes={QUOTA}"]}}
        fleet.play()
        fleet.variables["k3s_timeout"] = 100
        fleet.seed(wait=False)
        yield fleet


def messages(result, code):
    return [problem["message"] for problem in result["problems"] if problem["code"] == code]


def test_site_clears_the_space_alarm(fleet):
    fleet.shell(fleet.servers[0], FILL_ETCD)
    assert fleet.play("site", "--check").nodes("clear_alarm")
    healed = fleet.play()
    assert sorted(healed.nodes("defragment")) == fleet.hosts
    fleet.check(healed)
    assert fleet.play().changed == set()


def agreed_on(fleet, host, code):
    """Runs site, which must fail in time, and returns the one message that cluster_info and diagnose give too."""
    played = fleet.play(fails=True)
    assert max(step["seconds"] for step in played.result["steps"]) < 60
    (message,) = set(messages(played.result, code))
    assert message in played.result["msg"]
    assert len(played.result["msg"].splitlines()) <= 3
    assert message in messages(fleet.module(host, "cluster_info"), code)
    diagnosed = fleet.play("diagnose", evenkeel_dest=str(fleet.folder / f"{code}.tar.gz"))
    # Ansible prints it as JSON.
    assert json.dumps(message, ensure_ascii=False)[1:-1] in diagnosed.output
    return message


def test_a_server_that_keeps_crashing_is_named_with_its_own_error(fleet):
    host, setting = fleet.hosts[1], "/etc/rancher/k3s/config.yaml.d/zz-mine.yaml"
    fleet.shell(host, f"echo 'kubelet-arg: [no-such-flag=1]' >{setting}; systemctl restart --no-block k3s")
    eventually(lambda: fleet.shell(host, "systemctl show k3s -p NRestarts --value") != "0", 60)
    message = agreed_on(fleet, host, "service_down")
    assert message.startswith(f"k3s keeps crashing on {host}: kubelet exited")
    fleet.shell(host, f"rm {setting}")
    fleet.check(fleet.play())


def test_a_coredns_that_keeps_crashing_is_named_and_works_as_soon_as_it_is_corrected(fleet):
    patch = ("patch", "configmap", "coredns-custom", "--namespace=kube-system", "--patch")
    data = {"mine.server": "example.test {\n  no-such-plugin\n}\n"}
    fleet.kubectl(*patch, json.dumps({"data": data}))
    fleet.kubectl("delete", "pods", "--namespace=kube-system", "--selector=k8s-app=kube-dns")
    eventually(lambda: messages(fleet.module(fleet.hosts[0], "cluster_info"), "component_down"), 60)
    message = agreed_on(fleet, fleet.hosts[0], "component_down")
    assert message.startswith("coredns keeps crashing on ")
    assert "no-such-plugin" in message
    fleet.kubectl(*patch, json.dumps({"data": dict.fromkeys(data)}))
    fleet.check(fleet.play())


def test_a_webhook_without_a_backend_is_named_and_ends_the_wait_for_the_pods_that_it_blocks(fleet):
    coredns = ("--namespace=kube-system", "deployment/coredns")
    add_webhook(fleet, "policy", "", "pods")
    info = eventually(lambda: messages(found := fleet.module(fleet.hosts[0], "cluster_info"), "webhook_down") and found)
    (remedy,) = (problem["remedy"] for problem in info["problems"] if problem["code"] == "webhook_down")
    fleet.kubectl("delete", *coredns)
    message = agreed_on(fleet, fleet.hosts[0], "webhook_down")
    assert ("policy.example.test" in message, 'service "gone" not found' in message) == (True, True)

    fleet.kubectl(*remedy.split("`")[1].split()[1:])
    # Its ReplicaSet waits ever longer before it tries again.
    fleet.kubectl("rollout", "restart", *coredns)
    fleet.kubectl("rollout", "status", "--timeout=100s", *coredns)
    fleet.check(fleet.play())


def test_a_blocked_drain_shows_the_pod_and_its_budget(fleet):
    node = fleet.hosts[2]
    fleet.start_pod("guarded", "busybox sleep 900", {"app": "guarded"}, nodeName=node)
    fleet.kubectl("wait", "--for=condition=Ready", "pod/guarded", "--timeout=60s")
    fleet.kubectl("create", "poddisruptionbudget", "guard", "--selector=app=guarded", "--min-available=1")
    blocked = fleet.play("remove_node", fails=True, evenkeel_remove=ALIAS, k3s_timeout=18)
    reason = "the PodDisruptionBudget default/guard protects default/guarded"
    assert f"[{ALIAS}] Waiting for the pods to leave {node}: {reason}" in blocked.output
    assert reason in blocked.result["msg"]
    assert not fleet.get("node", node)["spec"].get("unschedulable")
    fleet.kubectl("delete", "poddisruptionbudget", "guard")


def test_a_host_that_is_off_is_only_said_to_be_down(fleet):
    fleet.power("off", fleet.hosts[2])
    played = fleet.play(fails=True)
    assert "host_unreachable" in played.codes
    assert played.codes.isdisjoint({"unknown_node", "even_control_planes"})
    assert "remove_node" not in played.output
    assert [host for host, result in played.results.items() if "msg" in result] == [ALIAS]


def test_with_two_servers_off_the_survivor_is_not_said_to_be_down(fleet):
    first, second, third = fleet.hosts
    fleet.power("off", second)
    eventually(lambda: messages(fleet.module(first, "cluster_info"), "no_quorum"), 60)
    began = time.monotonic()
    played = fleet.play(fails=True)
    assert time.monotonic() - began < 90
    survivors, _separator, down = messages(played.result, "no_quorum")[0].partition("down: ")
    assert f"1 of 3 voters is up (up without a leader: {first}" in survivors
    assert [host for host in fleet.hosts if host in down] == [second, third]
    fleet.power("on", second, third)
    fleet.check(fleet.play())


def test_remove_node_does_not_wait_for_pods_on_a_host_that_is_off_but_reads_ready(fleet):
    node = fleet.hosts[1]
    fleet.start_pod("stranded", "busybox sleep 900", nodeName=node)
    fleet.kubectl("wait", "--for=condition=Ready", "pod/stranded", "--timeout=60s")
    fleet.power("off", node)
    removed = fleet.play("remove_node", evenkeel_remove=node)
    (drain,) = (step for step in removed.result["steps"] if step["action"] == "drain")
    assert drain["seconds"] < 20
    assert node not in fleet.kubectl("get", "nodes", "--output=name")
