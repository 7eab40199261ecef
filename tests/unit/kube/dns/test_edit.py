"""Which records a change tries, and which it waits to be gone."""

from __future__ import annotations

from unittest.mock import Mock

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.job import Job
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.edit import RecordsEdit, RecordsSpec
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig
from support.corefiles import KUBEADM

ONE, TWO = ("192.0.2.1",), ("192.0.2.2",)


def checks_of(stored, hosts, *, present):
    before, checks = DnsConfig(KUBEADM).with_records(stored), Mock()
    checks.coredns.read_with_copy.return_value = before, {}, True
    checks.coredns.edit = lambda change, _deadline: (before, change(before))
    RecordsEdit(Job(Deadline(30)), checks).apply(RecordsSpec(hosts, present, False, frozenset(), True))
    return checks


def test_a_removed_name_that_a_wildcard_answers_alike_is_not_waited_for():
    removed = {"same.apps.test": ONE, "other.apps.test": TWO}
    checks = checks_of({"*.apps.test": ONE, **removed}, removed, present=False)
    assert checks.await_pods.call_args[0][1] == {"other.apps.test": TWO}


def test_an_alias_that_has_not_changed_is_tried_too():
    stored = {"alias.test": ("db",), "old.test": ONE}
    checks = checks_of(stored, {**stored, "new.test": TWO}, present=True)
    assert list(checks.try_config.call_args[0][0]) == ["alias.test", "new.test"]
