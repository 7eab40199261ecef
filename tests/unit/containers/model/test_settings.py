"""Which settings a cluster in containers goes back to, and which nodes must restart for that."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import settings
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import parse_record
from support.observations import K3S, healthy

BAD = {"worker": {"kubelet-arg": ["no-such-flag"]}}
BEFORE = healthy(1, 2, K3S).record
FIRST, SECOND = (node.name for node in BEFORE.nodes if not node.is_control_plane)


def test_the_working_settings_outlast_a_second_change_and_are_stored_only_while_there_are_any():
    twice = settings.revised(settings.revised(BEFORE, BAD), {"worker": {"debug": "true"}})
    assert settings.differing(parse_record(twice.to_json()).working_settings, BEFORE.settings) == []
    assert (bool(twice.working_settings), b"working_settings" in BEFORE.to_json()) == (True, False)


@pytest.mark.parametrize(("names", "restarted"), [((), [FIRST]), (("new.example.test",), [FIRST, SECOND])])
def test_going_back_restarts_only_the_nodes_that_got_the_bad_setting_or_have_another_reason(names, restarted):
    failed = replace(settings.revised(BEFORE, BAD), tls_sans=names).with_node(FIRST, stale=False)
    record = settings.rolled_back(failed, failed.working_settings, BEFORE)
    assert (record.settings, [node.name for node in record.nodes if node.stale]) == (BEFORE.settings, restarted)


def test_only_the_unknown_flag_is_dropped():
    given = {"worker": {"kubelet-arg": ["max-pods=5", "no-such-flag=1"], "no-such-key": "true", "debug": "true"}}
    left = settings.without_flags(given, ["no-such-flag", "no-such-key"])
    assert left == {"worker": {"kubelet-arg": ["max-pods=5"], "debug": "true"}}
