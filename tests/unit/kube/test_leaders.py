"""Only a leader that cannot be alive loses its Lease."""

from __future__ import annotations

import json

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.times import parse_time
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube, RetryableApiError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.leaders import release_dead_leaders

BOOT = parse_time("2026-01-02T03:04:05Z")
BEFORE, SAME_SECOND, AFTER = (f"2026-01-02T03:04:{second}Z" for second in ("04.9", "05.1", "30.0"))


class Leases(Kube):
    """Serves these versions of the scheduler's Lease in turn, and takes a write only on the last."""

    def __init__(self, *versions):
        self.versions, self.written = list(versions), []

    def send(self, method, path, body, _deadline):
        if not path.endswith("/kube-scheduler"):
            return '{"spec": {}}'
        if method == "PUT":
            if len(self.versions) > 1:
                del self.versions[0]
                raise RetryableApiError("Conflict", "it has changed")
            self.written.append(body["spec"]["holderIdentity"])
        holder, renewed = self.versions[0]
        return json.dumps({"spec": {"holderIdentity": holder, "renewTime": renewed}})


@pytest.mark.parametrize(
    ("versions", "written"),
    [
        pytest.param([("demo_one_7f3a", BEFORE)], [""], id="from before its node's start"),
        pytest.param([("demo_one_7f3a", SAME_SECOND)], [], id="too close to tell"),
        pytest.param([("demo_one_7f3a", AFTER)], [], id="outlived a restart of the kubelet"),
        pytest.param([("elsewhere_7f3a", BEFORE)], [], id="on a node that we cannot see"),
        pytest.param([("demo_one_7f3a", BEFORE), ("demo_one_91c0", AFTER)], [], id="succeeded meanwhile"),
    ],
)
def test_release(versions, written):
    leases = Leases(*versions)
    release_dead_leaders(leases, {"demo_one": BOOT}, Deadline(5))
    assert leases.written == written
