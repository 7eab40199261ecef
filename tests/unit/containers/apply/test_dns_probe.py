"""Waiting for DNS ends also where the engine is slow to run a lookup."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.waits import DnsProbe
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.client import Server

NODES, SERVERS = ["one", "two"], ["10.96.0.10", "10.244.0.2"]


def probe_where(answers):
    def lookup(node):
        def ask(server, _names, deadline):
            if not answers(node, server.address, deadline.remaining):
                raise DeadlineError("no answer")

        return ask

    cluster = Mock(deadline=Deadline(600), machine=str)
    cluster.distribution.lookup = lookup
    return DnsProbe(cluster, "cluster.local")


def await_answers(probe):
    Deadline(1).poll(lambda: probe.check(NODES, [*map(Server, SERVERS)]), "DNS", 0.01)


def test_a_lookup_that_needs_longer_is_given_longer():
    asked = []
    await_answers(probe_where(lambda *lookup: asked.append(lookup) or lookup[2] > 8))
    assert {lookup[:2] for lookup in asked if lookup[2] > 8} == {(n, s) for n in NODES for s in SERVERS}


def test_an_answer_is_not_asked_for_again_and_silence_is_named():
    asked = []
    probe = probe_where(lambda node, server, _seconds: asked.append(node) or (node, server) != ("two", SERVERS[1]))
    for _round in range(3):
        with pytest.raises(NotYetError, match=f"DNS at {SERVERS[1]} does not answer two"):
            probe.check(NODES, [*map(Server, SERVERS)])
    assert asked.count("one") == len(SERVERS)
