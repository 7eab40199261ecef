"""Trying records on a spare CoreDNS that is ready before it listens, or that is cut off."""

from __future__ import annotations

from unittest.mock import MagicMock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns import checks
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.layout import Layout
from support.corefiles import refusal_code

RECORDS = {"db.test": ("192.0.2.1",)}
SILENCE = NotYetError("CoreDNS did not answer")


def try_config(lookup, records=RECORDS, phase="Running"):
    status = {"podIP": "10.244.0.9", "containerStatuses": [{"state": {"running": {}}, "ready": True}]}
    pod = {"metadata": {"name": "coredns"}, "spec": {"nodeName": "n", "containers": [{}]}, "status": status}
    coredns = MagicMock(pods=lambda _deadline: [pod], layout=lambda _deadline: Layout())
    coredns.kube.request_once.return_value = pod
    coredns.kube.get.return_value = {"status": {"phase": phase}}
    checks.Checks(coredns, lookup, on_node=True).try_config(records, Deadline(30))


def test_a_spare_pod_that_does_not_listen_yet_is_asked_again():
    with pytest.raises(RefusalError, match=r"answers 203\.0\.113\.1 for db\.test"):
        try_config(MagicMock(side_effect=[SILENCE, {"db.test": {"203.0.113.1"}}]))


def test_a_spare_pod_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(checks, "_LOOKUP_SECONDS", 1)
    lookup = MagicMock(side_effect=SILENCE)
    try_config(lookup)
    assert 1 < lookup.call_count < 10


def test_a_spare_pod_that_a_query_crashes_spares_the_real_ones(monkeypatch):
    monkeypatch.setattr(checks, "_LOOKUP_SECONDS", 0.2)
    with pytest.raises(RefusalError, match="crashed when it was asked"):
        try_config(MagicMock(side_effect=SILENCE), phase="Failed")


def test_a_wildcard_is_asked_for_by_a_name_below_it():
    lookup = MagicMock(return_value={"evenkeel-check.apps.test": {"192.0.2.1"}})
    try_config(lookup, {"*.apps.test": ("192.0.2.1",)})
    assert lookup.call_args[0][1] == ["evenkeel-check.apps.test"]


@pytest.mark.parametrize(
    ("answer", "code"),
    [({"web.test"}, "alias_unresolved"), ({"old.test", "192.0.2.1"}, "record_shadowed"), (set(), "record_shadowed")],
)
def test_an_alias_must_name_its_target_and_have_an_address(answer, code):
    alias = {"db.test": ("web.test",)}
    try_config(MagicMock(return_value={"db.test": {"web.test", "192.0.2.1"}}), alias)
    assert refusal_code(try_config, MagicMock(return_value={"db.test": answer}), alias) == code
