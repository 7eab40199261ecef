"""The life of a fleet, in order. Each test but the last two leaves three control planes and two workers."""

from __future__ import annotations

import shutil
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.live.fleet import client_writing, hosts_for

PASSWORD = uuid.uuid5(uuid.NAMESPACE_DNS, "registry.example.test").hex
MANIFEST = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "given", "namespace": "default"}}
VARIABLES = {
    "k3s_registries": {"configs": {"registry.example.test": {"auth": {"username": "u", "password": PASSWORD}}}},
    "k3s_manifests": {"given": MANIFEST},
    "k3s_tls_sans": ["api.example.test"],
    "microk8s_addons": {"rbac": True, "host-access": True, "metallb": "192.0.2.240-192.0.2.250"},
    "microk8s_users": ["nobody"],
    "microk8s_tls_sans": ["api.example.test"],
}
FILES = "find /etc /usr/local/bin /var/lib/evenkeel -type f -printf '%p %T@\\n' 2>/dev/null | sort"
extended = pytest.mark.extended


@pytest.fixture(scope="module", params=["k3s", pytest.param("microk8s", marks=extended)])
def fleet(request, tmp_path_factory):
    count = {"k3s": 6, "microk8s": 8}[request.param]
    with hosts_for(request.param, count, tmp_path_factory.mktemp("fleet")) as fleet:
        if len(fleet.hosts) < count:
            pytest.skip(f"these tests need {count} hosts")
        fleet.servers, fleet.workers, fleet.spare = fleet.hosts[:3], fleet.hosts[3:5], fleet.hosts[5]
        fleet.variables = dict(VARIABLES)
        marks = {"evenkeel_labels": {"example.test/pool": "batch"}, "evenkeel_taints": ["example.test/pool:NoSchedule"]}
        fleet.host_variables[fleet.workers[1]] = marks
        fleet.first_run = fleet.play("site", "-vvv", "--diff")
        fleet.seed()
        yield fleet


def members(played):
    """By host. k3s adds a suffix to a member's name."""
    listed = played.result["cluster"]["datastore"]["members"]
    return {
        member["name"].rsplit("-", played.result["cluster"]["distribution"] == "k3s")[0]: member["id"]
        for member in listed
    }


def test_hosts_come_up_and_a_second_run_only_looks(fleet):
    secrets = [PASSWORD, "client-key-data"]
    if fleet.distribution == "k3s":
        secrets.append(fleet.shell(fleet.servers[0], "cat /var/lib/rancher/k3s/server/token").rpartition(":")[2])
        assert fleet.get("configmap", "given")
    else:
        status = fleet.shell(fleet.servers[1], "/snap/bin/microk8s status --format short").splitlines()
        assert {"core/rbac: enabled", "core/host-access: enabled", "core/metallb: enabled"} <= set(status)
        assert "held" in fleet.shell(fleet.workers[0], "snap list microk8s")
        assert "microk8s" in fleet.shell(fleet.servers[0], "id -nG nobody").split()
    assert not [secret for secret in secrets if secret in fleet.first_run.output]
    marked = fleet.get("node", fleet.workers[1])
    assert marked["metadata"]["labels"]["example.test/pool"] == "batch"
    assert marked["spec"]["taints"] == [{"key": "example.test/pool", "effect": "NoSchedule"}]
    assert fleet.kubectl("--tls-server-name=api.example.test", "get", "--raw=/readyz") == "ok"

    starts = fleet.starts()
    before = {host: fleet.modules_run(host) for host in starts}
    again = fleet.play()
    assert (again.changed, again.result["steps"], fleet.starts()) == (set(), [], starts)
    assert {fleet.modules_run(host) - count for host, count in before.items()} <= {1, 2, 3}
    fleet.check(again)


@extended
def test_a_changed_setting_is_previewed_then_restarts_servers_in_turn(fleet):
    secret, starts = uuid.uuid4().hex, fleet.starts()
    fleet.variables["k3s_config"] = {"servers": {"etcd-s3-secret-key": secret}}
    fleet.variables["microk8s_tls_sans"] = ["api.example.test", f"{uuid.uuid4().hex}.example.test"]
    why = {"k3s": "etcd-s3-secret-key", "microk8s": "the API's names"}[fleet.distribution]
    preview = fleet.play("site", "--check", "--diff")
    assert (preview.changed, fleet.starts()) == (set(fleet.servers), starts)
    assert all(f"+restart {host} ({why})" in preview.output for host in fleet.servers)

    with client_writing(fleet):
        real = fleet.play("site", "--diff")
    assert sorted(real.nodes("restart")) == fleet.servers
    assert [host for host, start in fleet.starts().items() if start != starts[host]] == fleet.servers
    assert secret not in preview.output + real.output
    fleet.check(real)


@extended
def test_a_host_joins_alone_is_reported_when_dropped_and_is_removed_when_gone(fleet):
    starts = fleet.starts()
    fleet.workers.append(fleet.spare)
    joined = fleet.play("site", f"--limit={fleet.spare}")
    fleet.check(joined)

    fleet.workers.pop()
    dropped = fleet.play()
    assert (dropped.changed, dropped.codes, fleet.starts()) == (set(), {"unknown_node"}, starts)
    assert fleet.get("node", fleet.spare)

    fleet.power("off", fleet.spare)
    fleet.workers.append(fleet.spare)
    fleet.host_variables[fleet.workers[0]] = {"evenkeel_labels": {"example.test/seen": "yes"}}
    partial = fleet.play(evenkeel_ignore_problems="host_unreachable")
    assert (partial.changed, "host_unreachable" in partial.codes) == ({fleet.workers[0]}, True)
    assert fleet.get("node", fleet.workers[0])["metadata"]["labels"]["example.test/seen"] == "yes"

    removed = fleet.play("remove_node", evenkeel_remove=fleet.spare)
    fleet.workers.pop()
    fleet.power("wipe", fleet.spare)
    fleet.check(removed)


@extended
def test_two_controllers_outwait_a_killed_run_and_take_turns(fleet, tmp_path_factory):
    fleet.workers.append(fleet.spare)
    fleet.kill_at("site", r"TASK .*: Install", after=1)
    controllers = [tmp_path_factory.mktemp(name) for name in ("ann", "bob")]
    for folder in controllers:
        shutil.copy(fleet.write_inventory(), folder)
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda folder: fleet.play(controller=folder), controllers))

    idle, busy = sorted(runs, key=lambda played: len(played.result["steps"]))
    assert (idle.result["steps"], busy.nodes("join")) == ([], [fleet.spare])
    assert all(f"Waiting for the cluster {fleet.name}: another task, of " in played.output for played in runs)
    fleet.check(idle)

    removed = fleet.play("remove_node", evenkeel_remove=fleet.workers[-1])
    assert "Waiting for the cluster" not in removed.output
    fleet.power("wipe", fleet.workers.pop())


@extended
def test_modules_act_on_the_host_that_runs_them(fleet):
    server, worker = fleet.servers[0], fleet.workers[0]
    info = fleet.module(server, "cluster_info")["cluster"]
    assert (info["name"], info["distribution"]) == (fleet.name, fleet.distribution)
    assert (info["healthy"], len(info["nodes"])) == (True, 5)
    assert [node["ready"] for node in fleet.module(worker, "cluster_info")["cluster"]["nodes"]] == [True]
    assert fleet.module(fleet.spare, "cluster_info")["cluster"]["state"] == "absent"

    fleet.cycle_module(server, "coredns_hosts", hosts={"db.example.test": "192.0.2.5"})
    assert fleet.resolve("db.example.test") == [["192.0.2.5"]]
    assert "control plane" in fleet.module(worker, "coredns_hosts", hosts={"a.test": "192.0.2.5"}, fails=True)["msg"]

    learner = {"name": "guest", "peer_urls": [f"https://{fleet.address(fleet.spare)}:2380"]}
    if fleet.distribution == "k3s":
        assert fleet.cycle_module(server, "etcd_member", **learner)["member"]["learner"]
        assert len(fleet.cycle_module(server, "etcd_member", **learner, state="absent")["datastore"]["members"]) == 3
        own = next(member for member in info["datastore"]["members"] if member["name"].startswith(f"{server}-"))
        assert "own member" in fleet.module(server, "etcd_member", id=own["id"], state="absent", fails=True)["msg"]
    else:
        assert "is dqlite, not etcd. Use node" in fleet.module(server, "etcd_member", **learner, fails=True)["msg"]

    fleet.cycle_module(server, "node", name=server, labels={"example.test/rack": "a"})
    assert fleet.get("node", server)["metadata"]["labels"]["example.test/rack"] == "a"
    assert fleet.cycle_module(server, "node", name=server, state="stopped")["node"]["state"] == "stopped"
    second = fleet.servers[1]
    assert "quorum" in fleet.module(second, "node", name=second, state="stopped", fails=True)["msg"]
    assert fleet.cycle_module(server, "node", name=server)["node"]["ready"]
    starts = fleet.starts()
    assert fleet.module(worker, "node", name=worker, state="restarted")["node"]["ready"]
    assert [host for host, start in fleet.starts().items() if start != starts[host]] == [worker]

    assert "still runs" in fleet.module(server, "node", name=second, state="absent", fails=True)["msg"]
    assert fleet.cycle_module(server, "node", name=worker, state="absent")["node"] is None
    fleet.check(fleet.play())


def test_check_mode_finds_data_on_a_hosts_disk_and_reset_needs_every_server(fleet):
    holder, size = fleet.workers[0], {"storage": "1Mi"}
    spec = {"capacity": size, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/srv/db"}}
    fleet.apply({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "db"}, "spec": spec})
    fleet.shell(holder, "mkdir /srv/db; echo kept >/srv/db/rows")
    refused = fleet.play("remove_node", "--check", evenkeel_remove=holder, fails=True)
    assert f"{holder} holds the data of the persistent volume db (/srv/db)" in refused.result["msg"]
    planned = fleet.play("reset", "--check", "--diff", evenkeel_confirm=fleet.name)
    assert f"+uninstall {holder} (with the data of the persistent volume db (/srv/db))" in planned.output
    assert f"+uninstall {fleet.workers[1]}\n" in planned.output
    fleet.kubectl("delete", "persistentvolume", "db")

    unlisted = fleet.servers.pop()
    try:
        refused = fleet.play("reset", evenkeel_confirm=fleet.name, fails=True)
    finally:
        fleet.servers.append(unlisted)
    assert (f"goes on on {unlisted}, outside the inventory" in refused.result["msg"], refused.changed) == (True, set())


def test_a_power_cut_is_survived_and_a_server_that_stays_off_is_unreachable(fleet):
    before, everyone = members(fleet.play()), fleet.servers + fleet.workers
    fleet.power("off", *everyone)
    late = fleet.servers[2]
    fleet.power("on", *(host for host in everyone if host != late))
    short = fleet.play(fails=True)
    assert {host for host, counts in short.recap.items() if counts["unreachable"]} == {late}
    assert short.changed == set()
    fleet.power("on", late)
    returned = fleet.play()
    assert (returned.changed, members(returned)) == (set(), before)
    fleet.check(returned)


@extended
def test_stopped_nodes_start_with_one_fork(fleet):
    before, everyone = members(fleet.play()), fleet.servers + fleet.workers
    for host in everyone:
        fleet.shell(host, "systemctl stop 'k3s*' 'snap.microk8s.*'")
    started = fleet.play("site", "--forks=1")
    assert (sorted(started.nodes("start")), members(started)) == (everyone, before)
    fleet.check(started)


@extended
def test_a_worker_of_eight_that_gives_up_after_a_reboot_is_repaired_for_good(fleet):
    if fleet.distribution != "microk8s":
        pytest.skip("only MicroK8s's unit gives up at systemd's start limit")
    added = fleet.hosts[5:8]
    fleet.servers.append(added[0])
    fleet.workers += added[1:]
    fleet.check(fleet.play())

    fleet.check_start_limit(fleet.workers[0])

    removed = fleet.play("remove_node", evenkeel_remove=added)
    del fleet.servers[3:], fleet.workers[2:]
    fleet.power("wipe", *added)
    fleet.check(removed)


@extended
def test_a_fresh_host_starts_no_second_cluster(fleet):
    unreachable = {host: {"ansible_port": 1} for host in fleet.servers}
    fleet.host_variables.update(unreachable)
    fleet.servers.insert(0, fleet.spare)
    try:
        for options in ([], [f"--limit={fleet.spare}"]):
            assert "servers_unreachable" in fleet.play("site", *options, fails=True).codes
    finally:
        fleet.servers.pop(0)
        fleet.host_variables.update({host: {} for host in unreachable})
    assert fleet.shell(fleet.spare, "ls -d /usr/local/bin/k3s /var/snap/microk8s /var/lib/evenkeel || true") == ""


@extended
def test_a_wiped_first_server_rejoins(fleet):
    before, first = members(fleet.play()), fleet.servers[0]
    fleet.kubectl("label", "node", first, "disk=ssd")
    fleet.kubectl("taint", "node", first, "only=db:PreferNoSchedule")
    fleet.power("wipe", first)
    healed = fleet.play()
    node = fleet.get("node", first)
    assert (node["metadata"]["labels"]["disk"], [taint["key"] for taint in node["spec"]["taints"]]) == ("ssd", ["only"])
    assert (healed.nodes("found"), healed.nodes("join")) == ([], [first])
    assert [name for name, identity in members(healed).items() if identity != before[name]] == [first]
    fleet.check(healed)


@extended
def test_a_dead_server_is_replaced_under_its_name(fleet):
    dead = fleet.servers[1]
    fleet.power("off", dead)
    fleet.shell(fleet.spare, f"echo {dead} >/etc/hostname; hostname {dead}")
    fleet.machines[dead], fleet.machines[fleet.spare] = fleet.machines[fleet.spare], fleet.machines[dead]
    replaced = fleet.play()
    addresses = {node["name"]: node["address"] for node in replaced.result["cluster"]["nodes"]}
    assert (replaced.nodes("remove_member"), addresses[dead]) == ([dead], fleet.address(dead))
    fleet.check(replaced)


@extended
def test_reboot_goes_host_by_host_while_a_client_writes(fleet):
    def boots():
        return {fleet.boot(host) for host in fleet.servers + fleet.workers}

    before = boots()
    fleet.start_pod("bare", "busybox sleep 3600", nodeName=fleet.workers[0], restartPolicy="Always")
    with client_writing(fleet):
        rebooted = fleet.play("reboot", evenkeel_batch=2)
    assert not before & boots()
    fleet.kubectl("wait", "--for=condition=Ready", "pod/bare", "--timeout=100s")
    fleet.kubectl("delete", "pod", "bare")
    assert not [node for node in fleet.get("nodes")["items"] if node["spec"].get("unschedulable")]
    fleet.check(rebooted)


@extended
def test_a_server_is_removed_and_the_rest_is_reset(fleet):
    leaving, everyone = fleet.servers[2], fleet.servers + fleet.workers
    removed = fleet.play("remove_node", evenkeel_remove=leaving)
    fleet.servers.pop()
    fleet.check(removed)

    assert f"belong to: {fleet.name}" in fleet.play("reset", evenkeel_confirm="other", fails=True).output
    assert fleet.kubectl("get", "--raw=/readyz") == "ok"
    fleet.play("reset", evenkeel_confirm=fleet.name)
    left = "ls -d /usr/local/bin/k3s /var/lib/rancher/k3s /var/snap/microk8s; grep -ls containerd-shim /proc/*/comm"
    assert {fleet.attempt(host, f"set +e; {left}").stdout for host in everyone} == {""}
    assert not fleet.kubeconfig.exists()
    assert fleet.play("reset", evenkeel_confirm=fleet.name).changed == set()


@extended
def test_one_run_builds_two_clusters_and_neither_takes_the_others_host(fleet):
    first, second = fleet.servers
    other = f"{fleet.name}-other"
    fleet.workers, fleet.variables, fleet.host_variables = [], {}, {second: {"evenkeel_cluster": other}}
    built = {host: result["cluster"] for host, result in fleet.play().results.items()}
    assert {host: (c["name"], c["healthy"], len(c["nodes"])) for host, c in built.items()} == {
        first: (fleet.name, True, 1),
        second: (other, True, 1),
    }

    before, own = fleet.shell(second, FILES), fleet.host_variables.pop(second)
    refused = fleet.play(fails=True)
    assert f"{second} belongs to the cluster {other}" in refused.result["msg"]
    assert (refused.changed, fleet.shell(second, FILES)) == (set(), before)

    fleet.host_variables[second] = own
    assert fleet.play("reset", evenkeel_confirm=[fleet.name, other]).changed == {first, second}
