"""Trying records on a spare CoreDNS that is ready before it listens, or that is cut off."""

from __future__ import annotations

from unittest.mock import MagicMock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns import checks
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.layout import Layout

RECORDS = {"db.test": ("192.0.2.1",)}
SILENCE = NotYetError("CoreDNS did not answer")


def try_config(lookup):
    status = {"podIP": "10.244.0.9", "containerStatuses": [{"state": {"running": {}}, "ready": True}]}
    pod = {"metadata": {"name": "coredns"}, "spec": {"nodeName": "n", "containers": [{}]}, "status": status}
    coredns = MagicMock(pods=lambda _deadline: [pod], layout=lambda _deadline: Layout())
    coredns.kube.request_once.return_value = pod
    checks.Checks(coredns, lookup, on_node=True).try_config(RECORDS, Deadline(30))


def test_a_spare_pod_that_does_not_listen_yet_is_asked_again():
    with pytest.raises(RefusalError, match=r"answers 203\.0\.113\.1 for db\.test"):
        try_config(MagicMock(side_effect=[SILENCE, {"db.test": {"203.0.113.1"}}]))


def test_a_spare_pod_that_never_answers_is_given_up(monkeypatch):
    monkeypatch.setattr(checks, "_LOOKUP_SECONDS", 1)
    lookup = MagicMock(side_effect=SILENCE)
    try_config(lookup)
    assert 1 < lookup.call_count < 10
