"""The module and the playbook against a stand-in engine, and what the controller makes of a fleet's answers."""

from __future__ import annotations

import io
import json
import os
import subprocess
import tarfile
from dataclasses import asdict, replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics import archive, nodes, objects
from ansible_collections.evenkeel.kube.plugins.module_utils._diagnostics.evidence import (
    API,
    NODES,
    PODS,
    Evidence,
    Gap,
    LogSources,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import evidence as hosts
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.table import host_distribution
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import Module
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.diagnosing import Answer, clusters
from support.fake_engine import SILENCE, STALL, serving
from support.fake_host import Staged
from support.inventories import NOW, Inventory
from support.modules import COLLECTIONS, Running, codes, fail, succeed
from support.observations import CP1, new_record

VALUE = "plain-value-7731"
LABELS = {"io.x-k8s.kind.cluster": "demo", "io.x-k8s.kind.role": "control-plane", "evenkeel.format": "1"}


def node(state="running", record=None):
    """The replies of an engine that holds one node. Every path read from it gives the record."""
    inspected = {
        "Name": f"/{CP1}",
        "Config": {"Image": "n", "Labels": LABELS, "Env": [f"MINE={VALUE}"], "Tty": True},
        "State": {"Status": state, "StartedAt": "2026-01-01T00:00:00Z"},
        "HostConfig": {"NetworkMode": "n"},
        "NetworkSettings": {},
    }
    replies = {
        "GET /containers/json": [{"Id": CP1, "Names": [f"/{CP1}"], "State": state, "Labels": LABELS}],
        f"GET /containers/{CP1}/json": inspected,
        f"GET /containers/{CP1}/logs": f"it said {VALUE}",
    }
    if record:
        packed, entry = io.BytesIO(), tarfile.TarInfo("record.json")
        entry.size = len(record.to_json())
        with tarfile.open(fileobj=packed, mode="w") as tar:
            tar.addfile(entry, io.BytesIO(record.to_json()))
        replies[f"GET /containers/{CP1}/archive"] = packed.getvalue()
    return replies


def unpacked(path):
    with tarfile.open(path) as tar:
        return {entry.name.partition("/")[2]: tar.extractfile(entry).read().decode() for entry in tar}


def test_a_half_created_cluster_replaces_an_open_file(tmp_path):
    dest = tmp_path / "old.tar.gz"
    dest.write_text("old")
    with serving(node("created")) as engine:
        planned = succeed("diagnostics", check=True, cluster="demo", dest=str(dest), docker_host=engine.url)
        assert dest.read_text() == "old"
        result = succeed("diagnostics", cluster="demo", dest=str(dest), docker_host=engine.url)
        assert {call.split()[0] for call, _body in engine.calls} == {"GET"}
    files = unpacked(dest)
    assert (result["cluster"]["state"], codes(result)) == ("partial", {"unfinished", "not_collected"})
    assert (planned["changed"], planned["diff"], planned["problems"]) == (True, result["diff"], result["problems"])
    assert dest.stat().st_mode & 0o777 == 0o600
    assert files[f"nodes/{CP1}/console.log"] == '"it said ********"'
    assert VALUE not in json.dumps([files, result])


def test_an_unfinished_restore_is_named_and_no_obstacle(tmp_path):
    record = replace(new_record(), restoring="/backups/a.tar.gz", generation=1)
    with serving(node("exited", record)) as engine:
        result = succeed("diagnostics", cluster="demo", dest=f"{tmp_path}/new/", docker_host=engine.url)
    assert "restore_unfinished" in codes(result)
    assert result["dest"].startswith(f"{tmp_path}/new/demo-diagnostics-")
    assert json.loads(unpacked(result["dest"])["record.json"])["restoring"] == "/backups/a.tar.gz"


@pytest.mark.parametrize(
    ("call", "reply", "item"),
    [
        (f"POST /containers/{CP1}/exec", SILENCE, f"nodes/{CP1}/kubelet.log"),
        (f"GET /containers/{CP1}/logs", STALL, f"nodes/{CP1}/console.log"),
        (f"GET /containers/{CP1}/archive", STALL, "record.json"),
        ("GET /containers/json", SILENCE, "nodes/"),
    ],
    ids=["commands", "console", "files", "the engine"],
)
def test_what_hangs_is_listed_in_time(tmp_path, call, reply, item):
    with serving({**node(), call: reply}) as engine:
        running = Running(
            "diagnostics", {"cluster": "demo", "dest": str(tmp_path), "timeout": 4, "docker_host": engine.url}
        )
        result = running.result()
    assert running.seconds < 4 + 15
    assert not result["cluster"]["healthy"]
    assert "Timed out" in next(gap["reason"] for gap in result["missing"] if gap["item"] == item)
    assert f"  {item}: Timed out" in unpacked(result["dest"])["summary.txt"]


def test_bad_input_is_named(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").touch()
    with serving(node()) as engine:
        for given, said in (
            ({"cluster": "other"}, "There is no cluster named other. Those at"),
            ({"cluster": None}, "cluster is required"),
            ({"dest": str(tmp_path / "pipe")}, "neither a regular file nor a folder"),
            ({"dest": str(tmp_path / "file/a.tgz")}, "is not a folder"),
            ({"dest": ""}, "dest must name"),
        ):
            arguments = {"cluster": "demo", "dest": str(tmp_path / "a.tgz"), "docker_host": engine.url, **given}
            assert said in fail("diagnostics", **arguments)["msg"]
    assert not (tmp_path / "a.tgz").exists()


def test_the_playbook_writes_one_archive_for_each_cluster_even_a_silent_one(tmp_path):
    with serving(node("exited")) as engine:
        # Its way in leads to no machine.
        kinds = {"up": {"ansible_connection": "local"}, "off": {"ansible_ssh_common_args": "-o ProxyCommand=false"}}
        variables = {"evenkeel_distribution": "kind", "evenkeel_cluster": "demo", "kind_docker_host": engine.url}
        inventory = {"kinds": {"hosts": kinds, "vars": variables}, "others": {"hosts": {"bystander": kinds["off"]}}}
        edge = {"evenkeel_distribution": "k3s", "k3s_name": "edge", **kinds["off"]}
        inventory["control_planes"] = {"hosts": {"s1": edge, "s2": edge}}
        (tmp_path / "hosts.json").write_text(json.dumps(inventory))
        done = subprocess.run(
            ["ansible-playbook", "-vvv", "-i", "hosts.json", "evenkeel.kube.diagnose"],
            env={**os.environ, "ANSIBLE_COLLECTIONS_PATH": COLLECTIONS},
            cwd=tmp_path,
            input="",
            capture_output=True,
            text=True,
            check=False,
        )
    assert done.returncode == 0, done.stdout + done.stderr
    off, up, edge = sorted(tmp_path.glob("*.tar.gz"))
    assert {"  nodes/s1/", "  nodes/s2/"} <= {line.split(":")[0] for line in unpacked(edge)["summary.txt"].splitlines()}
    assert "host_unreachable: off did not answer" in unpacked(off)["summary.txt"]
    assert f"nodes/{CP1}/console.log" in unpacked(up)
    assert VALUE not in done.stdout + done.stderr


def diagnosed(inventory, evidence=(), silent="", *, limited=False):
    def answer(host):
        reply = {"name": host.host, "facts": asdict(host.facts)}
        reply["evidence"] = asdict(dict(evidence).get(host.host, Evidence()))
        reply = {"failure": "no route"} if host.host == silent else json.loads(json.dumps(reply))
        return Answer(host.host, "demo", "k3s", host.role, reply, NOW, NOW)

    asked = [host for host in inventory.fleet().hosts if host.spec]
    ((_hosts, _label, findings, _wording),) = clusters(list(map(answer, asked)), limited=limited)
    return archive.conclude(findings, Deadline(30))


def test_a_workers_logs_lose_the_secrets_that_only_a_control_plane_knows():
    log, gone = "nodes/w1/pods/shop_web_1/main/0.log", "nodes/w1/pods/shop_gone_1/main/0.log"
    pod = {"metadata": {"namespace": "shop", "name": "web"}, "spec": {"containers": [{"env": [{"value": "its-own"}]}]}}
    server = Evidence({NODES: {}, PODS: {"items": [pod]}}, secrets=[VALUE], knows_secrets=True)
    worker = Evidence({log: f"a {VALUE} its-own", gone: "b"}, [Gap(API, "w1", "It may not.")])

    evidence = diagnosed(Inventory("s1 w1"), {"s1": server, "w1": worker}).evidence
    assert evidence.files[log] == "a ******** ********"
    assert [gap.item for gap in evidence.missing] == [gone]

    alone = diagnosed(Inventory("s1 w1"), {"w1": worker}, silent="s1")
    assert log not in alone.evidence.files
    assert {"nodes/s1/", "nodes/w1/pods/", API} <= {gap.item for gap in alone.evidence.missing}
    assert ("host_unreachable", "s1") in [(each.code, each.node) for each in alone.problems]


@pytest.mark.parametrize("asked", ["s1", "w1"])
def test_hosts_outside_the_limit_are_no_fault_of_the_cluster(asked):
    diagnosis = diagnosed(Inventory("s1 w1").limit(asked), limited=True)
    assert not {"unknown_node", "no_quorum", "api_down"} & {each.code for each in diagnosis.problems}
    assert diagnosis.evidence.missing


def test_a_host_is_judged_by_the_preflight_and_by_its_modules():
    inventory = Inventory("s1 w1")
    system = inventory.hosts["w1"].facts.system
    modules = {**system.modules, "nf_conntrack": Module(loadable=True)}
    inventory.with_facts("w1", system=replace(system, modules=modules, disk_mib={"/var/lib/rancher": 900}))
    assert {(each.code, each.node) for each in diagnosed(inventory).problems} == {
        ("disk", "w1"),
        ("module_not_loaded", "w1"),
    }


def test_nothing_is_written_unredacted_when_time_has_run_out():
    cluster = {"name": "demo", "nodes": [], "healthy": False}
    findings = archive.Findings(cluster, [], Evidence({"nodes/n/a.log": VALUE}, secrets=[VALUE]), "")
    evidence = archive.conclude(findings, Deadline(0)).evidence
    assert (evidence.files, [gap.item for gap in evidence.missing]) == ({}, ["nodes/n/"])


def test_logs_are_bounded_and_a_failed_command_is_a_gap(tmp_path, monkeypatch):
    for number in range(40):
        path = tmp_path / f"{'shop' if number else 'kube-system'}_p{number}_1/main/0.log"
        path.parent.mkdir(parents=True)
        path.write_text("t stdout F old\n" * 20000 + "t stdout P one \nt stdout P long \nt stdout F line\n")
        os.utime(path, (number, number))
    monkeypatch.setattr(nodes, "POD_LOGS", str(tmp_path))
    monkeypatch.setattr(nodes, "_SYSTEM", "true")
    monkeypatch.setattr(nodes, "_LIMITS", "true")
    evidence = Evidence()

    log_sources = LogSources({"big.log": "seq 500000", "bad.log": "echo no journal; false"}, "/var")
    nodes.collect(evidence, "n", Host(), log_sources, Deadline(60))

    assert sum(map(len, evidence.files.values())) < 5 << 20
    assert evidence.files["nodes/n/big.log"].endswith("\n500000\n")
    assert evidence.files["nodes/n/pods/kube-system_p0_1/main/0.log"].endswith("P one long line\n")
    assert "nodes/n/pods/shop_p39_1/main/0.log" in evidence.truncated
    assert [gap.reason for gap in evidence.missing] == ["no journal", "8 older logs are over the limit for one node."]


def test_endless_lists_end_and_leave_the_secrets_unknown():
    class Endless(Kube):
        def send(self, _method, _path, _body, _deadline):
            return json.dumps({"metadata": {"continue": "more"}, "items": [{"metadata": {}}] * 250})

    evidence = Evidence()
    objects.collect(evidence, Endless(), "n", Deadline(60))
    assert (len(evidence.items(PODS)), PODS in evidence.truncated, evidence.knows_secrets) == (2000, True, False)


@pytest.mark.parametrize(
    ("distribution", "log", "path", "content"),
    [
        ("k3s", "k3s.log", "/var/lib/rancher/k3s/server/token", f"K10{'0' * 64}::server:{VALUE}"),
        ("k3s", "k3s.log", "/etc/rancher/k3s/registries.yaml", f"configs: {{r: {{auth: {{password: {VALUE}}}}}}}"),
        ("microk8s", "kubelite.log", "/var/snap/microk8s/current/credentials/known_tokens.csv", f"{VALUE},admin"),
        ("microk8s", "k8s-dqlite.log", "/var/snap/microk8s/current/args/containerd-env", f"A=http://u:{VALUE}@p"),
    ],
)
def test_a_hosts_journal_loses_the_secrets_in_its_files(tmp_path, monkeypatch, distribution, log, path, content):
    staged = Staged(tmp_path, monkeypatch)
    staged.program("journalctl", f"echo it said {VALUE}")
    settings = {"manifests": {"app": "data: {anything: in-a-manifest}"}}
    record = {"format": 1, "cluster": "demo", "distribution": distribution, "role": "worker", "phase": "member"}
    staged.files({path: content, "/var/lib/evenkeel/host.json": json.dumps({**record, "settings": settings})})
    monkeypatch.setattr(nodes, "POD_LOGS", str(tmp_path / "none"))
    monkeypatch.setattr(nodes, "_SYSTEM", "true")
    monkeypatch.setattr(nodes, "_LIMITS", "true")

    raw = hosts.collect(host_distribution(distribution)(staged.host, Deadline(60)), "w1", Deadline(60))

    files = diagnosed(Inventory("s1 w1"), {"w1": raw}).evidence.files
    assert files[f"nodes/w1/{log}"] == "it said ********\n"
    assert files["nodes/w1/record.json"]["settings"] == {"manifests": ["app"]}
