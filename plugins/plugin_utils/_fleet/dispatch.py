"""Hands a cluster's steps to the tasks that run them, and keeps what came of each."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from pathlib import Path
from typing import TypedDict

from ...module_utils._core.codec import decode
from ...module_utils._core.errors import Problem
from ...module_utils._core.secrets import scrubbed
from ...module_utils._hosts.agent.messages import Learned, Reply, Request
from ...module_utils._hosts.model.facts import HostFacts
from ...module_utils._hosts.model.step import Observe, Step, StepArgs
from ...module_utils._hosts.plan import backup_steps, steps
from ...module_utils._hosts.system.lease import LeaseHolder
from ...module_utils._model.actions import Action
from .cluster_inventory import ClusterInventory
from .run_directory import RunDirectory

_OBSERVE_SECONDS = 90


class StepReference(TypedDict):
    """What the task of a step is told. Ansible registers and shows it, so it holds no secret."""

    cluster: str
    id: str
    on: str
    action: str
    label: str


# The steps of one wave, by the host of the play whose task runs them.
Wave = dict[str, list[StepReference]]


@dataclass(frozen=True)
class Result:
    """The part of a step's reply that goes into the report, with the secrets removed."""

    changed: bool
    seconds: float
    failure: str
    replan: bool
    problems: tuple[Problem, ...]
    warnings: tuple[Problem, ...]


@dataclass(frozen=True)
class HostStatus:
    """What the run found when it last observed a host."""

    facts: HostFacts | None = field(default=None, repr=False)
    # Why there are no facts.
    failure: str = "it took no part in the run"
    # Whether the host was reached, and gathering the facts failed there.
    broken: bool = False
    asked_at: float = 0
    answered_at: float = 0
    # That of the run that last worked on the host.
    lease: LeaseHolder | None = None


class Dispatch:
    """One cluster's steps. Those of one wave run in processes of their own, so they share nothing but files."""

    def __init__(self, run_directory: RunDirectory, cluster: str) -> None:
        self._files = run_directory.part(f"cluster {cluster}")

    def issue(
        self,
        cluster: ClusterInventory,
        waves: Sequence[Sequence[Step]],
        round_number: int,
        lease: LeaseHolder | None = None,
    ) -> list[Wave]:
        """Stores a request for each step, and returns the waves that the role loops over."""
        in_play, spare = set(cluster.play_hosts), cycle(cluster.play_hosts)
        issued = []
        # One file for each host: a file for each step takes longer than the plan does.
        files: dict[str, dict[str, Request]] = {}
        for position, wave in enumerate(waves):
            references: Wave = {}
            for step in wave:
                key, timeout = step_id(round_number, position, step), cluster.options.timeout
                if isinstance(step.args, Observe):
                    timeout = min(timeout, _OBSERVE_SECONDS)
                request = Request(step, cluster.name, cluster.distribution, timeout, lease)
                files.setdefault(_file_of(key), {})[key] = request
                # Only hosts of the play run tasks, so one of them runs the step of a host outside it.
                driver = next((host for host in (step.host, step.on) if host in in_play), None) or next(spare)
                references.setdefault(driver, []).append(
                    StepReference(cluster=cluster.name, id=key, on=step.on, action=step.action.value, label=step.label)
                )
            issued.append(references)
        for name, requests in files.items():
            self._files.put(name, requests)
        return issued

    def take(self, key: str) -> Request | None:
        """Returns a step's request with what earlier steps have learned, or None if a failure has made it pointless."""
        request = decode(Request, self._files.get(_file_of(key))[key])
        step, (round_number, position) = request.step, _place_of(key)
        halted = self._files.get(f"halted {round_number}", position) < position
        if step.action not in steps.CLEAN_UPS and (halted or self._has_failed(step.host) or self._has_failed(step.on)):
            return None
        if request.lease and not isinstance(step.args, Observe):
            # Even a clean-up would undo the other run's work.
            if self.has_lost_lease(round_number):
                return None
            seen = self.status(step.on).lease
            request = replace(request, seen_lease=seen.written_at if seen else None)
        args = self._brought_up_to_date(step.args) if isinstance(step.args, steps.AwaitReady) else step.args
        return replace(request, step=replace(step, args=with_learned(args, self.learned)))

    def record(self, key: str, step: Step, reply: Reply, began: float, ended: float) -> Result:
        """Keeps a step's reply for the report and for later steps."""
        result = _result(reply, step.args.secrets(), ended - began)
        self._files.put(f"result {key}", result)
        if isinstance(step.args, Observe):
            broken = bool(result.failure) and not reply.unreachable
            self.keep_status(step.host, HostStatus(reply.facts, result.failure, broken, began, ended, reply.lease))
        if reply.learned and isinstance(step.args, backup_steps.FindVolumes):
            self._files.put(f"learned {step.action.value} {step.node.name}", reply.learned)
            self._files.put("sought volumes", step.args.sought)
        elif reply.learned and isinstance(step.args, backup_steps.FetchSnapshot):
            self._files.put(f"learned {step.action.value} {step.node.name}", reply.learned)
        elif reply.learned:
            self._files.put(f"learned {step.action.value} ", reply.learned)
        if reply.start:
            self._files.put(f"start {step.node.name}", reply.start)
        round_number, position = _place_of(key)
        if result.failure and not result.replan and step.action not in steps.CLEAN_UPS:
            self._files.put(f"failed {step.host}", True)
        if result.failure and (step.critical or result.replan):
            self._files.put(f"halted {round_number}", position)
        if reply.lease_lost:
            self._files.put(f"lease lost {round_number}", True)
        return result

    def has_lost_lease(self, round_number: int) -> bool:
        return bool(self._files.get(f"lease lost {round_number}"))

    def learned(self, action: Action, node: str = "") -> Learned:
        """Returns what the last step with this action has learned. A step of many nodes is asked about by node."""
        return decode(Learned, self._files.get(f"learned {action.value} {node}", {}))

    def sought_volumes(self) -> backup_steps.SoughtVolumes | None:
        """Returns the volumes that a restore has looked for, if it has."""
        return decode(backup_steps.SoughtVolumes, self._files.get("sought volumes"))

    def result(self, key: str) -> Result | None:
        return decode(Result, self._files.get(f"result {key}"))

    def path(self, name: str) -> Path:
        """Returns the place for a private file of the cluster, which lasts as long as the run."""
        return self._files.path(f"file {name}")

    def keep_status(self, host: str, status: HostStatus) -> None:
        self._files.put(f"status {host}", status)

    def status(self, host: str) -> HostStatus:
        return decode(HostStatus, self._files.get(f"status {host}", {}))

    def _has_failed(self, host: str) -> bool:
        return bool(self._files.get(f"failed {host}"))

    def _brought_up_to_date(self, args: steps.AwaitReady) -> steps.AwaitReady:
        """Returns the wait without the hosts that have failed, and with the start times that this run has seen."""
        awaited = {host: name for host, name in args.awaited.items() if not self._has_failed(host)}
        starts = dict(args.starts)
        for name in dict.fromkeys((*args.starts, *awaited.values())):
            if start := self._files.get(f"start {name}"):
                starts[name] = tuple(start)
        return replace(args, awaited=awaited, starts=starts)


def with_learned(args: StepArgs, learned: Callable[[Action], Learned]) -> StepArgs:
    """Fills in the arguments that an earlier step has found out. No other step gets to see them."""
    if isinstance(args, steps.Install):
        return replace(args, version=learned(Action.RESOLVE_VERSION).version)
    if isinstance(args, steps.Join):
        return replace(args, join_token=learned(Action.CREATE_JOIN_TOKEN).join_token)
    if isinstance(args, backup_steps.Rejoin) and args.needs_token:
        return replace(args, join_token=learned(Action.CREATE_JOIN_TOKEN).join_token)
    if isinstance(args, (steps.Start, steps.Restart)) and args.issued_for:
        return replace(args, issued=learned(Action.ISSUE_CERTIFICATES).certificates.get(args.issued_for, {}))
    if isinstance(args, steps.AwaitDns):
        return replace(args, query=learned(Action.AWAIT_READY).dns)
    return args


def step_id(round_number: int, position: int, step: Step) -> str:
    """Returns the id of a step in the wave at this position. A wave has at most one step about each host."""
    return f"{round_number}.{position}.{step.host}"


def _place_of(key: str) -> tuple[int, int]:
    round_number, position, _host = key.split(".", 2)
    return int(round_number), int(position)


def _file_of(key: str) -> str:
    round_number, _position, host = key.split(".", 2)
    return f"requests {round_number} {host}"


def _result(reply: Reply, secrets: Sequence[str], seconds: float) -> Result:
    def clean(problems: Sequence[Problem]) -> tuple[Problem, ...]:
        return tuple(replace(problem, message=scrubbed(problem.message, secrets)) for problem in problems)

    failure = scrubbed(reply.failure, secrets)
    return Result(reply.changed, round(seconds, 1), failure, reply.replan, clean(reply.problems), clean(reply.warnings))
