from __future__ import annotations

import re

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import (
    LabelsAndTaints,
    parse_labels,
    parse_taints,
)


def test_labels_take_yaml_scalars_as_text():
    typed = {"example.org/gpu": True, "rack": 7, "empty": None, "Tier": "a_b.c"}
    assert parse_labels(typed) == {"example.org/gpu": "true", "rack": "7", "empty": "", "Tier": "a_b.c"}


@pytest.mark.parametrize(
    ("labels", "reason"),
    [
        ({"version": 1.30}, "put it in quotes"),
        ({"a b": "c"}, "key 'a b'"),
        ({"/a": "c"}, "key '/a'"),
        ({"a/b/c": "d"}, "key 'a/b/c'"),
        ({"a": "b\n"}, "of label a"),
        ({"a": "b" * 64}, "up to 63"),
    ],
)
def test_bad_labels(labels, reason):
    with pytest.raises(KubeError, match=re.escape(reason)):
        parse_labels(labels)


def test_taints_in_both_forms():
    typed = ["gpu=yes:NoSchedule", " gpu:NoExecute ", {"key": "a.b/c", "value": 1, "effect": "PreferNoSchedule"}]
    assert parse_taints(typed * 2) == {"gpu:NoSchedule": "yes", "gpu:NoExecute": "", "a.b/c:PreferNoSchedule": "1"}


@pytest.mark.parametrize(
    ("taints", "reason"),
    [
        (["gpu=yes"], "KEY[=VALUE]:EFFECT"),
        (["gpu:NoSchedule-"], "KEY[=VALUE]:EFFECT"),
        ([":NoSchedule"], "taint key ''"),
        ([{"key": "gpu"}], "needs effect"),
        (["gpu=a:NoSchedule", "gpu=b:NoSchedule"], "gpu:NoSchedule is given twice"),
    ],
)
def test_bad_taints(taints, reason):
    with pytest.raises(KubeError, match=re.escape(reason)):
        parse_taints(taints)


def test_only_our_labels_and_taints_are_removed():
    theirs = LabelsAndTaints(labels={"zone": "a"}, taints={"old:NoSchedule": ""})
    marked = theirs.with_ours({"zone": "a", "disk": "ssd"}, {"gpu:NoSchedule": ""})
    assert (marked.labels, marked.our_labels) == ({"zone": "a", "disk": "ssd"}, ("disk",))
    assert marked.with_ours(None, None) == marked
    assert marked.with_ours({"zone": "a", "disk": "ssd"}, {"gpu:NoSchedule": ""}) == marked
    assert marked.with_ours({}, {}) == theirs


def test_a_rebuilt_node_gets_back_our_labels_and_taints_and_a_deliberate_cordon():
    labels_and_taints = LabelsAndTaints(labels={"theirs": "1", "ours": "2"}, our_labels=("ours",), cordoned=True)
    assert labels_and_taints.kept_for_rejoin() == LabelsAndTaints(
        labels={"ours": "2"}, cordoned=True, other_labels={"theirs": "1"}
    )
    assert LabelsAndTaints(cordoned=True, our_cordon=True).kept_for_rejoin() == LabelsAndTaints()
