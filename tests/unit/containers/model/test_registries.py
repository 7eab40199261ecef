"""Which states of a cluster's own registry make the cluster unhealthy."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import registries
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Container, Observed, Power
from support.observations import healthy

CACHE = {"proxy": {"url": "https://registry.example.test"}}


@pytest.mark.parametrize(
    ("local", "power", "severities"),
    [
        (CACHE, Power.STARTED, []),
        (CACHE, Power.RESTARTING, ["warning"]),
        (CACHE, Power.STOPPED, ["warning"]),
        (CACHE, None, ["error"]),
        ({}, Power.RESTARTING, ["error"]),
    ],
)
def test_a_cache_that_cannot_stay_up_leaves_the_cluster_healthy(local, power, severities):
    record = replace(healthy().record, registries={"local": {"name": "registry", **local}})
    observed = Observed(containers={"registry": Container("registry", power)} if power else {})
    assert [problem.severity for problem in registries.problems(record, observed, "Start it.")] == severities
