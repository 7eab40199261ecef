"""Host records on nodes whose files are in a folder, and whose scripts a real shell runs."""

from __future__ import annotations

import subprocess
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions import node_hosts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.table import DISTRIBUTIONS
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import parse_record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.operations.node_hosts import (
    NodeHostsEdit,
    obstacles,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.job import Job
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.edit import RecordsSpec
from support.observations import CP1, W1, healthy
from support.simulation.containers.k3s import K3sWorld
from support.simulation.containers.kind import KindWorld
from support.simulation.containers.modules import run_module
from support.simulation.containers.world import NAME
from support.simulation.truth import Disruptions

ENGINES = "127.0.0.1\tlocalhost\n172.30.0.1\thost.evenkeel.internal\n"
ONE, TWO = ("192.0.2.1",), ("192.0.2.2", "2001:db8::2")
DB = {"db.test": ONE}


class Node:
    def __init__(self, root):
        self.root = root
        self.put("/etc", {"hosts": ENGINES.encode()}, None)

    def path(self, path):
        return self.root / path.lstrip("/")

    def read(self, path, _deadline):
        return self.path(path).read_bytes() if self.path(path).exists() else None

    def put(self, folder, files, _deadline, _mode=0):
        for name, content in files.items():
            self.path(f"{folder}/{name}").parent.mkdir(parents=True, exist_ok=True)
            self.path(f"{folder}/{name}").write_bytes(content)

    def run(self, argv, _deadline):
        return SimpleNamespace(text=self.path(argv[1]).read_text())

    def shell(self, script, _deadline, *paths):
        subprocess.run(["sh", "-ec", script, "sh", *map(self.path, paths)], check=True)

    def boot(self):
        """The engine writes /etc/hosts anew, and systemd runs what containerd's drop-in names."""
        self.path("/etc/hosts").write_text(ENGINES)
        drop_in = self.path("/etc/systemd/system/containerd.service.d/15-evenkeel.conf").read_text()
        shell, *paths = drop_in.partition("ExecStartPre=-")[2].split()
        subprocess.run([shell, *map(self.path, paths)], check=True)

    @property
    def added(self):
        text = self.path("/etc/hosts").read_text()
        assert text.startswith(ENGINES)
        return [line for line in text.removeprefix(ENGINES).splitlines() if ".invalid" not in line]


class Nodes:
    """A kind cluster of two nodes, with the records that its CoreDNS has."""

    def __init__(self, folder):
        self.observed, self.records, self.resolve = healthy(1, 1), {}, Mock(side_effect=AssertionError)
        self.machines = {name: Node(folder / name) for name in self.observed.containers}
        self.cluster = Cluster(Mock(), DISTRIBUTIONS["kind"], self.observed.record, Deadline(30))
        self.cluster.machine = self.machines.__getitem__

    def task(self, hosts, *, nodes=True, present=True, check=False):
        job = Job(Deadline(30), check_mode=check)
        records = {**self.records, **hosts} if present else {n: v for n, v in self.records.items() if n not in hosts}
        self.records = self.records if check else records
        edit = NodeHostsEdit(job, self.cluster, self.observed, self.resolve)
        edit.apply(spec(hosts, present=present), records, nodes=nodes)
        return job

    @property
    def added(self):
        return [self.machines[name].added for name in (CP1, W1)]


def spec(hosts, *, present=True):
    return RecordsSpec(hosts, present, False, frozenset(), True)


def steps(job):
    return sorted((step["action"], step["node"] or "") for step in job.steps)


@pytest.fixture
def nodes(tmp_path):
    return Nodes(tmp_path)


def test_exact_names_reach_every_node_and_the_record_and_leave_no_trace(nodes):
    hosts = {"db.test": TWO, "*.apps.test": ONE}
    predicted = nodes.task(hosts, check=True)
    assert nodes.added == [[], []]

    job = nodes.task(hosts)

    assert steps(job) == steps(predicted) == [("record", ""), ("write_node_hosts", CP1), ("write_node_hosts", W1)]
    assert nodes.added == [["192.0.2.2 db.test", "2001:db8::2 db.test"]] * 2
    assert job.result["node_hosts"] == job.diff["after"]["on nodes"] == {"db.test": list(TWO)}
    assert parse_record(nodes.machines[W1].read("/var/lib/evenkeel/record.json", None)).node_hosts == {"db.test": TWO}
    assert not nodes.task(hosts).changed

    nodes.task(hosts, present=False)
    assert nodes.machines[W1].path("/etc/hosts").read_text() == ENGINES
    assert b"node_hosts" not in nodes.cluster.record.to_json()


def test_nodes_false_takes_away_only_the_tasks_own_names(nodes):
    nodes.task({"pods.test": ONE}, nodes=False)
    nodes.task({**DB, "both.test": ONE})
    nodes.task(DB, nodes=False)
    assert nodes.added == [["192.0.2.1 both.test"]] * 2


def test_no_node_is_asked_if_none_has_or_gets_a_name(nodes):
    nodes.machines.clear()
    assert not nodes.task(DB, nodes=False).changed
    assert not nodes.task({"*.apps.test": ONE}).changed


def test_a_stopped_node_gets_the_names_when_it_boots(nodes):
    nodes.observed = replace(nodes.observed, services={CP1: nodes.observed.services[CP1]})
    nodes.task(DB)
    assert nodes.added == [["192.0.2.1 db.test"], []]
    assert not nodes.task(DB).changed

    nodes.machines[W1].boot()
    assert nodes.added == [["192.0.2.1 db.test"]] * 2


def test_a_file_that_was_edited_by_hand_is_mended(nodes):
    nodes.task(DB)
    nodes.machines[W1].path("/etc/hosts").write_text(ENGINES)
    assert steps(nodes.task(DB)) == [("write_node_hosts", W1)]


def test_a_stored_file_that_a_crash_cut_off_is_mended_by_one_run(nodes):
    nodes.task(DB)
    file = nodes.machines[W1].path("/etc/evenkeel/hosts")
    whole = file.read_text()
    file.write_text(whole.partition(".test")[0])
    nodes.task(DB)
    assert file.read_text() == whole


def test_our_lines_are_found_after_podman_has_written_the_file_again(nodes):
    nodes.task(DB)
    file = nodes.machines[W1].path("/etc/hosts")
    file.write_text("".join("\t".join(line.partition("#")[0].split()) + "\n" for line in file.read_text().splitlines()))
    assert not nodes.task(DB).changed
    nodes.task(DB, present=False)
    assert file.read_text() == ENGINES


def test_the_names_that_k3d_gave_a_node_stay(nodes):
    nodes.cluster.distribution = DISTRIBUTIONS["k3s"]
    nodes.machines[W1].put("/etc/rancher", {"evenkeel/hosts": b"172.30.0.1 host.k3d.internal\n"}, None)
    nodes.task(DB)
    assert nodes.machines[W1].added == ["192.0.2.1 db.test"]
    nodes.task(DB, present=False)
    assert nodes.machines[W1].read("/etc/rancher/evenkeel/hosts", None) == b"172.30.0.1 host.k3d.internal\n"


def test_a_removal_that_fails_on_one_node_is_finished_by_the_next_run(nodes):
    nodes.task(DB)
    nodes.machines[W1].shell = Mock(side_effect=KubeError("no answer"))
    with pytest.raises(KubeError):
        nodes.task(DB, present=False)
    del nodes.machines[W1].shell
    nodes.task(DB, present=False)
    assert nodes.added == [[], []]


def test_an_alias_of_a_record_follows_that_record(nodes):
    nodes.task({"*.apps.test": ONE, "db.test": ("db.apps.test",)})
    nodes.task({"*.apps.test": ("192.0.2.9",)})
    assert nodes.added == [["192.0.2.9 db.test"]] * 2


def test_an_alias_of_an_outside_name_keeps_its_address_while_that_has_none(nodes):
    nodes.resolve = Mock(side_effect=[{"web.svc": ONE}, NotYetError("down"), {"web.svc": ()}, {"web.svc": TWO[:1]}])
    nodes.task({"db.test": ("web.svc",)})
    for _answer in range(2):
        assert not nodes.task({"*.apps.test": ONE}).changed
    nodes.task({"*.apps.test": ONE})
    assert nodes.added == [["192.0.2.2 db.test"]] * 2


def test_a_new_target_without_an_address_is_reported_and_not_given_the_old_one(nodes):
    nodes.task(DB)
    nodes.resolve = Mock(return_value={"web.svc": ()})
    job = nodes.task({"db.test": ("web.svc",)})
    assert [problem.code for problem in job.warnings] == ["alias_unresolved"]
    assert (nodes.added, job.result["node_hosts"]) == ([[], []], {})


@pytest.mark.parametrize("name", ["localhost", CP1, "demo-external-load-balancer"])
def test_nodes_keep_the_names_that_the_cluster_relies_on(nodes, name):
    assert [name in problem.message for problem in obstacles(nodes.cluster.record, spec({name: ONE}))] == [True]
    assert not nodes.task({name: ONE}).changed


def test_a_file_of_the_users_is_not_written(nodes):
    nodes.cluster.record = replace(nodes.cluster.record, mounts=(Mount("/etc/hosts", "/etc/hosts", "", "worker"),))
    assert [problem.node for problem in obstacles(nodes.cluster.record, spec(DB))] == [W1]
    nodes.task(DB)
    node_hosts.before_start(nodes.cluster, nodes.cluster.record.node(W1))
    nodes.machines[W1].boot()
    assert nodes.added == [["192.0.2.1 db.test"], []]


def test_another_tools_cluster_is_not_adopted_by_the_way(nodes):
    nodes.cluster.record = replace(nodes.cluster.record, adopted=True, generation=0)
    assert [problem.code for problem in obstacles(nodes.cluster.record, spec(DB))] == ["pods_only"]
    assert not nodes.task(DB).changed


def test_a_paused_node_gets_what_it_missed_without_a_boot(nodes):
    nodes.cluster.record = replace(nodes.cluster.record, node_hosts=DB)
    nodes.machines[W1].status = lambda _deadline: "running"
    node_hosts.before_start(nodes.cluster, nodes.cluster.record.node(W1))
    assert nodes.added == [[], ["192.0.2.1 db.test"]]


def test_the_engines_names_are_told_from_ours_and_from_missing_ones(nodes):
    nodes.task({"host.evenkeel.internal": ONE})
    table = nodes.machines[W1].path("/etc/hosts").read_text()
    found = node_hosts.from_engine(table, ["host.evenkeel.internal", "host.docker.internal"])
    assert found == {"host.evenkeel.internal": ("172.30.0.1",)}


@pytest.mark.parametrize("make_world", [KindWorld, K3sWorld])
def test_a_later_node_and_a_new_container_get_the_names(make_world, tmp_path):
    world = make_world()
    distribution = DISTRIBUTIONS[world.distribution]
    stored, path = ("/".join(location) for location in (distribution.record_location, distribution.hosts_location))
    run_module(world, tmp_path, "cluster", name=NAME, distribution=world.distribution, workers=1)
    first, worker = world.nodes().values()
    assert worker.read(path) is None
    record = parse_record(first.read(stored))
    first.write(stored, replace(record, node_hosts=DB, generation=record.generation + 1).to_json())
    world.delete(worker.name)
    world.begin(Disruptions(), outage=False)

    run_module(world, tmp_path, "cluster", name=NAME, workers=2)

    workers = [node for node in world.nodes().values() if node is not first]
    assert [b"192.0.2.1 db.test\n" in node.read(path) for node in workers] == [True, True]
