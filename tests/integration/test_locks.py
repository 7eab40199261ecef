"""The lock on a cluster, on the real engine. A TMPDIR of its own stands for another user or machine."""

from __future__ import annotations

import signal
import time
import uuid
from contextlib import contextmanager

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.client import Engine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.connection import Connection
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.lease import EngineLease
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, in_parallel
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.kube import HostKube
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.datastore_lease import KubeLease, lock_in_api
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.leases import Lease, holding
from support import modules
from support.live.clusters import docker, eventually, scratch_cluster

LEASE = 4
SHORT_LEASE = f"""
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.leases import Lease
Lease.seconds = {LEASE}
"""
# The module cluster, with work that lasts until a file appears.
SLOW_WORK = """
import os, pathlib
from ansible_collections.evenkeel.kube.plugins.module_utils._commands import cluster
def work(job, task):
    def told():
        if not pathlib.Path(os.environ["END"]).exists():
            raise NotYetError("no word yet")
    pathlib.Path(os.environ["END"] + ".awaited").touch()
    job.deadline.poll(told, "the test", 0.05)
    return None, None
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import NotYetError
assert cluster.converge_or_roll_back
cluster.converge_or_roll_back = work
"""


class Users:
    def __init__(self, folder):
        self.folder, self.cluster = folder, f"locks-{uuid.uuid4().hex[:6]}"

    def start(self, user, module="cluster", prelude="", **arguments):
        (self.folder / user).mkdir(exist_ok=True)
        if module == "cluster":
            arguments = {"name": self.cluster, "state": "absent", **arguments}
        env = {"TMPDIR": str(self.folder / user), "END": str(self.folder / "end")}
        return modules.Running(module, {"timeout": 60, **arguments}, env=env, prelude=SHORT_LEASE + prelude)

    @contextmanager
    def working(self, user):
        task = self.start(user, prelude=SLOW_WORK)
        try:
            eventually((self.folder / "end.awaited").exists, 30)
            yield task
        finally:
            task.process.kill()
            task.process.wait()

    def end_work(self):
        (self.folder / "end").touch()

    def lease_volumes(self):
        return docker("volume", "ls", "--quiet", f"--filter=label=evenkeel.turn={self.cluster}").split()


@pytest.fixture
def users(tmp_path):
    found = Users(tmp_path)
    yield found
    left = found.lease_volumes()
    if left:
        docker("volume", "rm", *left)
    assert left == []


def succeeded(task):
    result = task.result()
    assert not result.get("failed"), result["msg"]
    assert result["problems"] == []


def test_every_changing_module_waits_and_names_the_holder_while_check_mode_and_other_clusters_go_on(users, tmp_path):
    changing = {
        "cluster": {},
        "node": {"cluster": users.cluster, "name": "extra"},
        "etcd_member": {"cluster": users.cluster, "name": "extra", "state": "absent"},
        "coredns_hosts": {"cluster": users.cluster, "hosts": {"a.example.test": "192.0.2.1"}},
        "image": {"cluster": users.cluster, "name": ["lab/busybox"]},
        "snapshot": {"cluster": users.cluster, "path": str(tmp_path / "saved.tar.gz")},
    }
    with users.working("ann") as first:
        patient = users.start("bob")
        hasty = {module: users.start(module, module, timeout=LEASE + 2, **given) for module, given in changing.items()}
        succeeded(users.start("cid", _ansible_check_mode=True))
        succeeded(users.start("ann", name=f"{users.cluster}-other"))

        results = {module: task.result() for module, task in hasty.items()}
        assert {module: modules.codes(result) for module, result in results.items()} == {m: {"busy"} for m in changing}
        assert all(f"(process {first.process.pid})" in result["msg"] for result in results.values()), results
        assert patient.process.poll() is None

        users.end_work()
        succeeded(first)
        succeeded(patient)


def test_the_next_task_of_a_killed_ones_user_does_not_wait(users):
    with users.working("ann"):
        assert users.lease_volumes()
    # No lease could lapse in this time.
    succeeded(users.start("ann", prelude="Lease.seconds = 600", timeout=10))


def test_another_users_task_outwaits_a_killed_one(users):
    with users.working("ann"):
        assert users.lease_volumes()
    succeeded(users.start("bob", timeout=3 * LEASE))


def test_a_task_that_slept_through_its_lease_stops_when_it_wakes(users):
    with users.working("ann") as first:
        first.process.send_signal(signal.SIGSTOP)
        succeeded(users.start("bob"))
        first.process.send_signal(signal.SIGCONT)
        assert modules.codes(first.result()) == {"turn_lost"}


def test_a_pruned_lease_comes_back(users):
    with users.working("ann") as first:
        volume = min(users.lease_volumes(), key=len)
        docker("volume", "rm", volume)
        eventually(lambda: volume in users.lease_volumes(), 10)
        users.end_work()
        succeeded(first)


def test_of_many_that_come_at_once_one_is_inside_at_a_time(users):
    deadline, inside, most = Deadline(90), set(), []

    def work(number):
        engine = Engine(Connection(), deadline)
        for attempt in range(4):
            lease = EngineLease(engine, users.cluster, f"{users.cluster}-{number}x{attempt}", "", pytest.fail)
            with holding(lease, "it", deadline, str):
                inside.add(number)
                time.sleep(0.02)
                most.append(len(inside))
                inside.remove(number)

    in_parallel(work, range(5))
    assert most == [1] * 20


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A cluster that two users have asked for at once, and their results."""
    with scratch_cluster("locks") as cluster:
        folders = [str(tmp_path_factory.mktemp(user)) for user in ("ann", "bob")]
        tasks = [modules.Running("cluster", {"name": cluster.name}, env={"TMPDIR": folder}) for folder in folders]
        yield cluster, [task.result() for task in tasks]


@pytest.mark.extended
def test_of_two_users_who_ask_for_one_cluster_at_once_one_builds_it(built):
    cluster, results = built
    assert [(result.get("msg"), result["cluster"]["healthy"]) for result in results] == [(None, True)] * 2
    assert sorted(result["changed"] for result in results) == [False, True]
    assert cluster.containers() == [cluster.control_plane(), cluster.balancer]


@pytest.mark.extended
def test_hosts_without_etcd_lock_through_the_api(built, monkeypatch):
    monkeypatch.setattr(Lease, "seconds", 2)
    kube = HostKube(Host(), str(built[0].kubeconfig))

    def lock(node, seconds):
        return lock_in_api(kube, node, Deadline(seconds), str)

    with lock("a", 30), pytest.raises(DeadlineError, match=r"another task, of .* is changing"), lock("b", 4):
        pass
    # Released, and so free before it could lapse.
    with lock("b", 1.5):
        pass
    # A holder that is never heard of again.
    KubeLease(kube, "a").take(Deadline(10))
    with pytest.raises(DeadlineError), lock("b", 1):
        pass
    with lock("b", 10):
        pass
    KubeLease(kube, "a").take(Deadline(10))
    with lock("a", 1.5):
        pass
