"""Restoring a MicroK8s cluster that authenticates with tokens in a file."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.restore import plan_restore
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import DQLITE
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Snapshot
from support.microk8s_inventories import RULES, completed


@pytest.mark.parametrize(
    ("version", "token_file", "authority", "refuses"),
    [
        pytest.param("v1.31.4", True, "other", True, id="upgraded from before 1.28"),
        pytest.param("v1.27.9", False, "other", True, id="an old archive that does not tell"),
        pytest.param("v1.31.4", True, "ca", False, id="in place"),
        pytest.param("v1.31.4", False, "other", False, id="certificates only"),
    ],
)
def test_an_archive_whose_tokens_would_be_lost_is_refused(version, token_file, authority, refuses):
    fleet = assess("c", RULES.capabilities, completed({}, token_file=token_file))
    origin = Origin("c", "microk8s", "host", version, DQLITE, {**RULES.digests(fleet), "authority": authority})
    snapshot = Snapshot("id", "", origin, {})
    problems = list(RULES.restore_problems(fleet, snapshot))
    assert [(one.code, "known_tokens.csv" in one.message) for one in problems] == [
        ("tokens_not_restored", True)
    ] * refuses
    if version == "v1.31.4" and refuses:
        with pytest.raises(KubeError, match="known_tokens"):
            plan_restore(fleet, RULES, snapshot, "/archive", force=None)
        accepting = replace(fleet, ignore_problems=("tokens_not_restored",))
        assert plan_restore(accepting, RULES, snapshot, "/archive", force=None).waves
