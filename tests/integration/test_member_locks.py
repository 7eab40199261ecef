"""The lock on a datastore's members, on real etcd."""

from __future__ import annotations

import json
import ssl
import threading
from contextlib import nullcontext, suppress

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, in_parallel
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.etcd.client import Etcd
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.etcd.gateways import HttpGateway
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.datastore_lease import KEY, lock_in_etcd
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.leases import Lease
from ansible_collections.evenkeel.kube.plugins.module_utils._model.policy import check_downtime
from support import modules
from support.live.etcds import until


def client(urls):
    return Etcd([HttpGateway(url, ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)) for url in urls])


def start(urls, **arguments):
    return modules.Running("etcd_member", {"endpoints": urls, "timeout": 60, **arguments})


def leases(etcds, via):
    return json.loads(etcds.ctl([via], "lease", "list", "-w", "json")).get("leases") or []


@pytest.mark.parametrize(
    ("guarded", "left"), [(True, 2), (False, 1)], ids=["with the lock", "control: without the lock"]
)
def test_two_hosts_each_take_their_member_down_at_the_same_moment(etcds, guarded, left):
    """As a step on a host does it: check, then stop. Whoever has checked gives the other time to check too."""
    urls, checked, running = etcds.found("a", "b", "c"), threading.Barrier(2), {"a", "b", "c"}

    def take_down(name):
        etcd, deadline = client(urls), Deadline(60)
        with suppress(RefusalError), lock_in_etcd(etcd, deadline, str) if guarded else nullcontext():
            store = etcd.observe_when_stable(deadline)
            check_downtime(store, next(member for member in store.members if member.name == name), "Stopping")
            with suppress(threading.BrokenBarrierError):
                checked.wait(2)
            etcds.kill(name)
            running.remove(name)

    in_parallel(take_down, "bc")

    assert len(running) == left
    assert bool(etcds.ctl(sorted(running), "--command-timeout=4s", "put", "more", "data", check=False)) == guarded


def test_two_of_three_members_are_removed_at_the_same_moment(etcds):
    urls = etcds.found("a", "b", "c")

    results = [task.result() for task in [start(urls, name=name, state="absent") for name in "bc"]]

    assert [(result.get("msg"), result["changed"]) for result in results] == [(None, True)] * 2
    # Each began from what the other had left.
    assert sorted(len(result["diff"]["before"]) for result in results) == [2, 3]
    assert (etcds.voters("a"), etcds.kept("a"), leases(etcds, "a")) == (["a"], "from before", [])


def test_a_change_waits_for_a_living_holder_and_reading_does_not(etcds, monkeypatch):
    monkeypatch.setattr(Lease, "seconds", 3)
    urls = etcds.found("a")
    new = {"name": "b", "peer_urls": etcds.reserve("b")}
    with lock_in_etcd(client(urls), Deadline(60), str):
        patient, hasty = start(urls, **new), start(urls, **new, timeout=5)
        assert modules.succeed("etcd_member", check=True, endpoints=urls, **new)["changed"]
        assert not modules.succeed("etcd_member", endpoints=urls, name="a")["changed"]
        result = hasty.result()
        assert modules.codes(result) == {"busy"}
        assert etcds.ctl(["a"], "get", KEY, "--print-value-only").strip() in result["msg"]
        assert list(etcds.members("a")) == ["a"]
    assert modules.actions(patient.result()) == ["add_learner"]
    assert leases(etcds, "a") == []


def test_a_killed_holder_and_a_promotion_that_waits_block_nobody(etcds):
    urls = etcds.found("a")
    new = {"name": "b", "peer_urls": etcds.reserve("b")}
    lease = etcds.ctl(["a"], "lease", "grant", "2").split()[1]
    etcds.ctl(["a"], "put", KEY, "a killed task", f"--lease={lease}")

    waiting = start(urls, **new, state="voter")
    until(lambda: "" in etcds.members("a"), "the learner")

    assert modules.succeed("etcd_member", endpoints=urls, **new, state="absent", timeout=10)["changed"]
    assert "no longer listed" in waiting.result()["msg"]


def test_members_can_change_while_etcd_is_full(etcds):
    urls = etcds.found("a")
    gateway = HttpGateway(urls[0], ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    member = str(int(etcds.members("a")["a"][0], 16))
    gateway.post("/v3/maintenance/alarm", {"action": "ACTIVATE", "alarm": "NOSPACE", "memberID": member}, Deadline(10))
    assert etcds.ctl(["a"], "put", "more", "data", check=False) is None

    assert modules.succeed("etcd_member", endpoints=urls, name="b", peer_urls=etcds.reserve("b"), timeout=10)["changed"]
