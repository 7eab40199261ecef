"""Faults that one run of `site` mends or names. Each distribution has one fleet, which goes through them in turn.

The tests of a single host come first, since the last fleet stays up until the file ends, and would slow them down.
"""

from __future__ import annotations

import json
import time

import pytest

from support.live.clusters import eventually, run
from support.live.fleet import KUBELITE, client_writing, hosts_for

pytestmark = pytest.mark.extended

K3S, CONFIGS = "/var/lib/rancher/k3s", "/etc/rancher/k3s/config.yaml.d"
SNAP = "/var/snap/microk8s/current"
DQLITE, BACKEND = "snap.microk8s.daemon-k8s-dqlite", f"{SNAP}/var/kubernetes/backend"
RECORD = "/var/lib/evenkeel/host.json"
POOL = "example.test/pool"
BAD = {"kubelet-arg": ["no-such-flag=1"]}
# The variables with which each distribution does not start, the setting's name, and the error that it then logs.
BAD_SETTINGS = {
    "k3s": ({"k3s_config": BAD}, "kubelet-arg", "no-such-flag"),
    "microk8s": ({"evenkeel_proxy": {"https_proxy": "http://127.0.0.1:1"}}, "proxy", "HTTPS_PROXY: readonly variable"),
}
# How each distribution's server is stopped, its data is damaged, and where that data is kept afterwards.
DATASTORES = {
    "k3s": ("k3s", f"truncate -s 0 {K3S}/server/db/etcd/member/wal/*.wal", f"{K3S}/evenkeel-aside-*/etcd/member"),
    "microk8s": (
        f"{KUBELITE} {DQLITE}",
        f"for file in {BACKEND}/0000*-0000*; do truncate -s 30 $file; done",
        "/var/snap/microk8s/common/evenkeel-aside-*/backend/info.yaml",
    ),
}


@pytest.fixture(scope="module", params=["k3s", "microk8s"])
def fleet(request, tmp_path_factory):
    with hosts_for(request.param, 4, tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.servers, fleet.workers = fleet.hosts[:3], fleet.hosts[3:4]
        fleet.variables = {f"{request.param}_timeout": 150}
        for host in (fleet.servers[2], *fleet.workers):
            fleet.host_variables[host] = {"evenkeel_labels": {POOL: "a"}, "evenkeel_taints": [f"{POOL}=a:NoSchedule"]}
        fleet.play()
        fleet.seed()
        yield fleet


def heal(fleet):
    """Returns the run that has healed the fleet, after which another has nothing to do."""
    healed = fleet.play()
    print(*(f"{step['action']} {step['node']} {step.get('why', '')}" for step in healed.result["steps"]), sep="\n")
    fleet.check(healed)
    assert fleet.play().result["steps"] == []
    return healed


def delete_coredns(fleet):
    """The host records go too, and `heal` resolves one of them."""
    dns = ("deployment/coredns", "service/kube-dns", "configmap/coredns", "configmap/coredns-custom")
    fleet.kubectl("delete", "--namespace=kube-system", "--ignore-not-found", *dns)


def check_damage_is_named(fleet, units, script, named):
    """Damages the only server's data while its units are stopped."""
    fleet.shell(fleet.servers[0], f"systemctl stop {units}\n{script}\nsystemctl start --no-block {units}")
    began = time.monotonic()
    failed = fleet.play(fails=True)
    print(failed.result["msg"])
    assert ("data_lost" in failed.codes, named in failed.result["msg"]) == (True, True)
    assert time.monotonic() - began < 75


@pytest.mark.parametrize("distribution", DATASTORES)
def test_the_only_member_gets_its_node_back_and_its_damaged_data_is_named(distribution, tmp_path):
    units, damage, _aside = DATASTORES[distribution]
    data = {"k3s": f"{K3S}/server/db/etcd/member", "microk8s": BACKEND}[distribution]
    with hosts_for(distribution, 1, tmp_path) as fleet:
        fleet.servers, archive = fleet.hosts[:1], str(tmp_path / "backup.tar.gz")
        fleet.variables = {f"{distribution}_timeout": 150}
        fleet.play()
        fleet.seed()
        fleet.kubectl("delete", "node", "--wait=false", *fleet.servers)
        delete_coredns(fleet)
        assert heal(fleet).nodes("restore_addon")
        assert "deletionTimestamp" not in fleet.get("node", *fleet.servers)["metadata"]
        fleet.play("backup", evenkeel_snapshot=archive)
        check_damage_is_named(fleet, units, damage, "damaged")
        check_damage_is_named(fleet, units, f"rm -r {data}", "its data is gone")
        assert fleet.attempt(fleet.servers[0], f"ls {data}/wal {data}/info.yaml 2>/dev/null").stdout == ""
        fleet.check(fleet.play("restore", evenkeel_snapshot=archive))


def test_a_damaged_sqlite_is_named_and_a_backup_takes_its_place(tmp_path):
    """k3s's own script installs it on SQLite."""
    database = f"{K3S}/server/db/state.db"
    with hosts_for("k3s", 1, tmp_path) as fleet:
        fleet.servers, archive = fleet.hosts[:1], str(tmp_path / "backup.tar.gz")
        fleet.variables = {"k3s_timeout": 150}
        run(*fleet.control("install-k3s"), *fleet.servers, "server", K3S_TOKEN=fleet.data, timeout=300)
        fleet.play()
        fleet.seed(wait=False)
        assert fleet.play("backup", evenkeel_snapshot=archive).result["snapshot"]["datastore"] == "sqlite"
        # SQLite would read its first page from the log beside it.
        overwrite = f"rm -f {database}-*; seq 3000 >{database}"
        check_damage_is_named(fleet, "k3s", overwrite, "file is not a database")
        check_damage_is_named(fleet, "k3s", f"truncate -s 0 {database}", f"{database} is empty")
        check_damage_is_named(fleet, "k3s", f"rm {database}", "its data is gone")
        assert fleet.attempt(fleet.servers[0], f"test -e {database}").returncode == 1
        restored = fleet.play("restore", evenkeel_snapshot=archive)
        assert restored.result["cluster"]["datastore"]["type"] == "sqlite"
        fleet.check(restored)


def test_a_bad_setting_is_taken_back_and_reaches_no_other_host(fleet):
    variables, setting, error = BAD_SETTINGS[fleet.distribution]
    for host in fleet.servers + fleet.workers if fleet.distribution == "microk8s" else ():
        # No variable gives one of its programs a flag. With this line, the script that starts containerd ends.
        fleet.shell(host, f"echo 'readonly HTTPS_PROXY' >>{SNAP}/args/containerd-env")
    before = fleet.starts()
    failed = fleet.play(fails=True, **variables)
    print(failed.result["msg"])
    assert "bad_setting" in failed.codes
    assert (f"the change to {setting}." in failed.result["msg"], error in failed.result["msg"]) == (True, True)
    assert len([host for host, start in fleet.starts().items() if start != before[host]]) == 1
    again = fleet.play()
    assert again.changed == set()
    fleet.check(again)


def test_a_bad_setting_that_an_earlier_release_has_left_goes_with_its_variable(fleet):
    if fleet.distribution != "k3s":
        pytest.skip("the setting is written into k3s's files")
    server = fleet.servers[1]
    settings = f"{CONFIGS}/zz-evenkeel-2-settings.yaml"
    record = json.loads(fleet.shell(server, f"cat {RECORD}"))
    record.update(unproven=True, settings={**record["settings"], "config": BAD})
    fleet.shell(
        server,
        f"""echo '{json.dumps(record)}' >{RECORD}
        echo 'kubelet-arg+: ["no-such-flag=1"]' >>{settings}
        rm /etc/rancher/k3s/evenkeel-copies.json
        systemctl restart --no-block k3s""",
    )
    eventually(lambda: fleet.shell(server, "systemctl show -P NRestarts k3s") != "0")
    heal(fleet)
    assert fleet.attempt(server, f"grep no-such-flag {settings} {RECORD}").returncode == 1


def test_a_member_with_damaged_data_joins_again(fleet):
    units, damage, aside = DATASTORES[fleet.distribution]
    server = fleet.servers[1]
    with client_writing(fleet):
        fleet.shell(server, f"systemctl stop {units}\n{damage}\nsystemctl start --no-block {units}")
        healed = heal(fleet)
    assert healed.nodes("join") == [server]
    fleet.shell(server, f"ls {aside}")


def test_damaged_files_come_back(fleet):
    first, second, third = fleet.servers
    empty, cut = "truncate -s 0", "truncate -s 40"
    if fleet.distribution == "k3s":
        damage = {
            first: f"{empty} {K3S}/server/token",
            second: f"""{empty} {K3S}/server/tls/client-admin.key {K3S}/server/tls/client-ca.key
                {cut} /etc/rancher/k3s/k3s.yaml {K3S}/server/token""",
            third: f"{cut} {CONFIGS}/*3-join.yaml {K3S}/server/tls/etcd/client.crt; {empty} {CONFIGS}/*2-settings.yaml",
            fleet.workers[0]: f"""{empty} {RECORD} {K3S}/agent/client-kubelet.key /etc/systemd/system/k3s-agent.service
                {cut} {CONFIGS}/*3-join.yaml /etc/systemd/system/k3s-agent.service.d/*""",
        }
    else:
        damage = {
            second: f"{empty} {SNAP}/certs/server.key {SNAP}/certs/ca.key; {cut} {SNAP}/credentials/client.config",
            fleet.workers[0]: f"""{empty} {RECORD} {SNAP}/credentials/kubelet.config
                {cut} {SNAP}/certs/ca.remote.crt; truncate -s -9 {SNAP}/args/kubelet""",
        }
    for host, script in damage.items():
        fleet.shell(host, script)
    fleet.reboot(fleet.workers[0])
    before = fleet.starts()[first]
    planned = fleet.play("site", "--check")
    assert planned.changed == set(damage)
    assert ("is empty" in planned.output, "is cut off" in planned.output) == (True, True)

    with client_writing(fleet):
        healed = heal(fleet)
    assert (healed.nodes("join"), fleet.starts()[first]) == ([], before)
    if fleet.distribution == "k3s":
        assert len({fleet.shell(host, f"cat {K3S}/server/token") for host in fleet.servers}) == 1


def test_nodes_that_run_and_stay_not_ready_are_restarted(fleet):
    if fleet.distribution == "k3s":
        pytest.skip("the stand-in's frozen processes would outlive a restart of the unit")
    frozen = [fleet.servers[2], fleet.workers[0]]
    for host in frozen:
        fleet.shell(host, f"systemctl kill --signal=STOP {KUBELITE}")
    # A node that has started within this time is only awaited.
    time.sleep(180)
    fleet.kubectl("wait", *(f"node/{host}" for host in frozen), "--for=condition=Ready=Unknown", "--timeout=50s")
    assert heal(fleet).nodes("start") == frozen


def test_deleted_nodes_and_a_deleted_coredns_come_back_as_they_were(fleet):
    worker, server = fleet.workers[0], fleet.servers[2]
    # The worker's are no longer those that it joined with, and the server's are no longer in the inventory.
    fleet.host_variables[worker] = {"evenkeel_labels": {POOL: "a"}, "evenkeel_taints": [f"{POOL}=a:PreferNoSchedule"]}
    fleet.play()
    del fleet.host_variables[server]

    def labels_and_taints():
        nodes = (fleet.get("node", name) for name in (worker, server))
        return [(node["metadata"]["labels"], node["spec"].get("taints")) for node in nodes]

    before = labels_and_taints()
    fleet.kubectl("delete", "node", worker, server)
    delete_coredns(fleet)
    assert heal(fleet).nodes("restore_addon")
    assert labels_and_taints() == before


def test_a_new_token_reaches_every_node_although_the_run_is_killed_and_a_server_restarts(fleet):
    if fleet.distribution != "k3s":
        pytest.skip("Only k3s has a token")
    fleet.variables["k3s_token"] = token = f"rotated-{fleet.data}"
    fleet.kill_at("site", r"TASK .*[Ss]witch.token", after=0)
    waiting = [host for host in fleet.servers if token not in fleet.shell(host, f"cat {K3S}/server/token")]
    assert len(waiting) >= 1
    # Its first start has the old token, and fails.
    fleet.shell(waiting[-1], "systemctl restart --no-block k3s")
    eventually(lambda: token in fleet.shell(waiting[-1], f"cat {K3S}/server/token"), 180)

    assert token not in heal(fleet).output
    for host in fleet.servers + fleet.workers:
        assert token in fleet.shell(host, f"cat {CONFIGS}/*join.yaml; test ! -e /etc/rancher/k3s/evenkeel-token")


def test_agents_get_a_token_of_their_own_and_the_servers_start_again_with_it(fleet):
    if fleet.distribution != "k3s":
        pytest.skip("Only k3s has a token")
    token = f"for-agents-{fleet.data}"
    fleet.variables["k3s_config"] = {"agent-token": token}
    changed = heal(fleet)
    assert (changed.nodes("switch_token"), token in changed.output) == (fleet.workers, False)
    assert token in fleet.shell(fleet.workers[0], f"cat {CONFIGS}/*join.yaml")
    assert fleet.module(fleet.servers[1], "node", name=fleet.servers[1], state="restarted")["node"]["ready"]


def test_settings_that_servers_must_share_change_on_a_running_cluster_and_a_server_still_joins(fleet):
    if fleet.distribution != "k3s":
        pytest.skip("These are settings of k3s")
    fleet.variables["k3s_config"] = {
        **fleet.variables.get("k3s_config", {}),
        "disable": ["servicelb"],
        "embedded-registry": True,
    }
    assert sorted(heal(fleet).nodes("restart")) == sorted(fleet.servers + fleet.workers)
    fleet.power("wipe", fleet.servers[2])
    assert heal(fleet).nodes("join") == [fleet.servers[2]]
