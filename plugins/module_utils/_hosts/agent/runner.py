"""Carrying out one order on this host, when it is its turn."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext

from ..._core.deadline import Deadline
from ..._core.errors import KubeError, RefusalError, warning
from ..._model.actions import Action
from ..distributions.table import host_distribution
from ..model.state import Data
from ..plan.steps import CHANGES_NOTHING
from ..preflight.setup import Setup
from ..system import port_probe, setup
from ..system.host import Host
from .day_two_steps import DayTwoSteps
from .local_node import Local
from .quorum_lock import guarding_quorum
from .steps import Outcome

_ONE_AT_A_TIME = (
    Action.SNAPSHOT,
    Action.UNPACK,
    Action.HALT,
    Action.RESTORE,
    Action.REJOIN,
    Action.STAGE,
    Action.UPGRADE,
)


def carry_out(host: Host, order: Data, deadline: Deadline, outcome: Outcome, *, guarded: bool = False) -> None:
    """An order has its cluster, distribution, act, node and data, and what earlier ones have learned."""
    act, data = Action(order["act"]), order["data"]
    outcome.changed = act not in CHANGES_NOTHING
    if act is Action.LISTEN:
        port_probe.listen(data["ports"], data["seconds"], deadline)
    elif act is Action.STOP_LISTENING:
        port_probe.stop_listening(deadline)
    elif act is Action.PROBE_PORTS:
        closed = port_probe.connect(data["targets"], deadline)
        if closed:
            raise RefusalError(*closed)
    elif act is Action.PREPARE:
        _prepare(host, order, deadline, outcome)
    else:
        local = Local(host_distribution(order["distribution"])(host, deadline))
        step: Callable[[], None] = getattr(DayTwoSteps(local, order, outcome), act.value)
        guard = nullcontext() if guarded else guarding_quorum(local, [order])
        with local.alone() if act in _ONE_AT_A_TIME else nullcontext(), guard:
            step()


def _prepare(host: Host, order: Data, deadline: Deadline, outcome: Outcome) -> None:
    try:
        setup.prepare(host, Setup.from_data(order["data"]["setup"]), deadline)
    except KubeError as error:
        # A member's faults must not keep it from being healed.
        if not order["data"]["tolerant"]:
            raise
        outcome.warnings.append(warning("not_prepared", str(error), "Put that right, and run again.", order["node"]))
