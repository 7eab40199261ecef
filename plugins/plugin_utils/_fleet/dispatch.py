"""Handing a cluster's orders to the tasks that carry them out, and keeping what came of each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import Any

from ...module_utils._core.errors import Problem
from ...module_utils._core.secrets import scrubbed
from ...module_utils._hosts.model.state import Data
from ...module_utils._hosts.plan.steps import CLEAN_UPS, Order
from ...module_utils._hosts.system.lease import LeaseHolder
from ...module_utils._model.actions import Action
from .cluster_inventory import ClusterInventory
from .codec import decode, shallow
from .run_directory import RunDirectory

Ticket = dict[str, Any]
_LOOK_SECONDS = 90
_LEARNS = {Action.INSTALL: "version", Action.JOIN: "invitation", Action.REJOIN: "invitation", Action.AWAIT_DNS: "dns"}


@dataclass(frozen=True)
class Result:
    changed: bool = False
    seconds: float = 0
    failure: str = ""
    # The plan could not know what the step found, so a new one may succeed.
    replan: bool = False
    problems: tuple[Problem, ...] = ()
    warnings: tuple[Problem, ...] = ()


@dataclass(frozen=True)
class HostStatus:
    """The last answer to an order to observe."""

    sighting: Data | None = field(default=None, repr=False)
    silence: str = "it took no part in the run"
    # It was reached, but could not be looked at.
    broken: bool = False
    asked_at: float = 0
    answered_at: float = 0
    # The host's note of the run that last worked on it.
    turn: Data | None = None


class Dispatch:
    """One cluster's orders. Those of one wave run in processes of their own, so each writes only its own files."""

    def __init__(self, run_directory: RunDirectory, cluster: str) -> None:
        self._files = run_directory.part(f"cluster {cluster}")
        self._cluster = cluster

    def issue(
        self,
        cluster_inventory: ClusterInventory,
        waves: Sequence[Sequence[Order]],
        round_number: int,
        turn: LeaseHolder | None = None,
    ) -> list[dict[str, list[Ticket]]]:
        """For each wave, the tickets of each host of the play. A ticket holds no secret."""
        enlisted, spare = set(cluster_inventory.enlisted), cycle(cluster_inventory.enlisted)
        issued = []
        # One file for each host: a file for each order takes longer than the plan does.
        held: dict[str, dict[str, Data]] = {}
        for position, wave in enumerate(waves):
            tickets: dict[str, list[Ticket]] = {}
            for order in wave:
                key = f"{round_number}.{position}.{order.host}"
                timeout = min(cluster_inventory.choices.timeout, _LOOK_SECONDS) if order.act is Action.OBSERVE else None
                context = {
                    "cluster": cluster_inventory.name,
                    "distribution": cluster_inventory.distribution,
                    "place": [round_number, position],
                    "turn": turn,
                }
                written = {**shallow(order), **context, "timeout": timeout or cluster_inventory.choices.timeout}
                held.setdefault(_file_of(key), {})[key] = written
                driver = next((host for host in (order.host, order.on) if host in enlisted), None) or next(spare)
                ticket = {
                    "cluster": cluster_inventory.name,
                    "key": key,
                    "on": order.on,
                    "act": order.act.value,
                    "label": label(order),
                }
                tickets.setdefault(driver, []).append(ticket)
            issued.append(tickets)
        for name, orders in held.items():
            self._files.put(name, orders)
        return issued

    def take(self, key: str) -> dict[str, Any] | None:
        """The order with what earlier ones have learned, or None if a failure has made it pointless."""
        order: dict[str, Any] = self._files.get(_file_of(key))[key]
        act, (round_number, position) = Action(order["act"]), order["place"]
        halted = self._files.get(f"halted {round_number}", position) < position
        if act not in CLEAN_UPS and (halted or self._has_failed(order["host"]) or self._has_failed(order["on"])):
            return None
        if order["turn"] and act is not Action.OBSERVE:
            # Even a clean-up would undo the other run's work.
            if self.was_overtaken(round_number):
                return None
            order["seen_turn"] = (self.look(order["on"]).turn or {}).get("written_at")
        if act is Action.AWAIT_READY:
            awaited = {host: name for host, name in order["data"]["awaited"].items() if not self._has_failed(host)}
            starts = {name: self._files.get(f"start {name}", start) for name, start in order["data"]["starts"].items()}
            starts.update({name: start for name in awaited.values() if (start := self._files.get(f"start {name}"))})
            order["data"].update(awaited=awaited, starts=starts)
        wanted = _LEARNS.get(act)
        learned = self.learned(wanted) if wanted else None
        return {**order, "learned": {wanted: learned} if learned else {}}

    def settle(self, key: str, order: Data, reply: Data, seconds: float) -> Result:
        settings, invitation = order["data"].get("settings") or {}, order["learned"].get("invitation", {})
        secrets = [*settings.get("secrets", ()), invitation.get("token", "")]
        failure = scrubbed(reply.get("failure", ""), secrets)
        details = {name: reply[name] for name in ("changed", "replan", "problems", "warnings") if name in reply}
        for problem in (*details.get("problems", ()), *details.get("warnings", ())):
            problem["message"] = scrubbed(problem["message"], secrets)
        result = decode(Result, {**details, "seconds": round(seconds, 1), "failure": failure})
        self._files.put(f"result {key}", result)
        for name, value in reply.get("learned", {}).items():
            self._files.put(f"learned {name}", value)
        if reply.get("start"):
            self._files.put(f"start {order['node']}", reply["start"])
        if failure and not result.replan and order["act"] not in CLEAN_UPS:
            self._files.put(f"failed {order['host']}", True)
        if failure and (order["critical"] or result.replan):
            self._files.put(f"halted {order['place'][0]}", order["place"][1])
        if reply.get("overtaken"):
            self._files.put(f"overtaken {order['place'][0]}", True)
        return result

    def was_overtaken(self, round_number: int) -> bool:
        return bool(self._files.get(f"overtaken {round_number}"))

    def learned(self, name: str) -> Any:
        return self._files.get(f"learned {name}")

    def result(self, key: str) -> Result | None:
        data = self._files.get(f"result {key}")
        return decode(Result, data) if data else None

    def keep_look(self, host: str, look: HostStatus) -> None:
        self._files.put(f"look {host}", look)

    def look(self, host: str) -> HostStatus:
        return HostStatus(**self._files.get(f"look {host}", {}))

    def _has_failed(self, host: str) -> bool:
        return bool(self._files.get(f"failed {host}"))


def uploads(act: Action, data: Data) -> Data:
    """The controller's files that an order needs on its host."""
    sends = act in (Action.INSTALL, Action.CONFIGURE, Action.STAGE, Action.UNPACK)
    return dict(data["package"].get("files", {})) if sends else {}


def _file_of(key: str) -> str:
    round_number, _position, host = key.split(".", 2)
    return f"orders {round_number} {host}"


def label(order: Order) -> str:
    why = f" ({'; '.join(order.why)})" if order.why else ""
    return f"{order.act.value.replace('_', ' ')} {order.node}{why}"
