"""Releasing the leader election Leases of controllers whose node has restarted, which speeds up the next election."""

from __future__ import annotations

from collections.abc import Mapping

from .._core.deadline import Deadline, in_parallel
from .._core.times import parse_time
from .api import Kube, Object

ELECTIONS = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
ELECTED = ("kube-controller-manager", "kube-scheduler")


def release_dead_leaders(kube: Kube, boots: Mapping[str, float], deadline: Deadline) -> None:
    """Clears the holder of each Lease that was last renewed before its node booted, as a leader that quits does.

    The other candidates would otherwise wait 15 s for it to expire. `boots` gives the boot time of each node.
    """

    def release(lease: Object) -> None:
        spec = lease["spec"]
        # A holder is named HOST_ID, and dates its renewals by that host's clock.
        boot = boots.get(spec.get("holderIdentity", "").rpartition("_")[0])
        if boot and parse_time(spec["renewTime"]) < boot:
            spec["holderIdentity"] = ""

    in_parallel(lambda name: kube.update(f"{ELECTIONS}/{name}", release, deadline), ELECTED)
