"""The steps of `site` that restart nodes whose services run, and which stay NotReady all the same."""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..._core.errors import RefusalError
from ..._model import policy
from ..model.fleet import Fleet, has_just_started
from ..model.host import FleetHost
from . import steps
from .fleet_plan import FleetPlan, step_for

# What a Node's condition says if its kubelet or its container runtime hangs. No restart brings a network plugin.
_HUNG = re.compile("Kubelet stopped posting|Kubelet never posted|PLEG is not healthy|container runtime is down")
_WHY = ("it runs, but stays NotReady",)


def restart_hung(plan: FleetPlan, fleet: Fleet, candidates: Iterable[FleetHost]) -> list[FleetHost]:
    """Adds the restarts of those hosts that hang, and returns them. Control planes go first, one at a time."""
    hung = [host for host in candidates if _hangs(host, fleet) and _may_restart(host, fleet)]
    start = steps.Start({}, [host.address for host in fleet.servers], restart=True, with_datastore=True)
    for host in policy.rolling_order((host for host in hung if host.is_control_plane), fleet.view_of):
        # The check of quorum takes a lock, which the API server of a node that hangs may be unable to write.
        checker = next(filter(fleet.is_ready, fleet.delegates()), host)
        plan.then(step_for(host, steps.TransferLeadership(), checker))
        plan.then(step_for(host, start, why=_WHY))
        plan.then(step_for(host, steps.AwaitService()))
    workers = [host for host in hung if not host.is_control_plane]
    plan.together(step_for(host, start, why=_WHY) for host in workers)
    plan.together(step_for(host, steps.AwaitService()) for host in workers)
    return hung


def _hangs(host: FleetHost, fleet: Fleet) -> bool:
    known = fleet.kube_node(host.name)
    if known is None or has_just_started(host) or "node_not_ready" in fleet.ignore_problems:
        return False
    return fleet.answers and host.running and _HUNG.search(known.not_ready) is not None


def _may_restart(host: FleetHost, fleet: Fleet) -> bool:
    """Returns whether quorum can spare the host. If not, the rest of the run goes ahead, and then reports it."""
    try:
        policy.check_rolling(fleet.store, [fleet.view_of(host)], "Restarting")
    except RefusalError:
        return False
    return True
