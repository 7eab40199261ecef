"""Which programs the steps and modules on a host depend on, so that their waits end when one of those fails."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from ..._core.deadline import Deadline, attempt
from ..._diagnostics.addon_programs import addon_programs
from ..._model.programs import COREDNS, K8S_DQLITE, Program
from ..distributions.programs import own_addon_programs, unit_programs, watching
from ..model.step import Step
from ..plan import backup_steps, steps
from .local_node import LocalNode

# These need the API or the datastore of the host that runs them. Steps that start a node watch it as they await it.
_NEED_THE_NODE = (
    *(steps.PrepareEncryption, steps.EncryptSecrets),
    *(steps.CreateJoinToken, steps.Label, steps.Drain, steps.Uncordon, steps.RemoveNode),
    *(steps.ReaddressNode, steps.RestartPods, steps.RotateToken, backup_steps.FinishRestore),
)
_PODS_SECONDS = 8


def watching_step(local: LocalNode, step: Step) -> AbstractContextManager[None]:
    """Returns the watch for a step, or none if the step does not need its host's node to work."""
    args, name = step.args, step.node.name if step.on == step.host else step.on
    if isinstance(args, steps.AwaitReady):
        dns = args.dns is not False and not args.nodes_only
        return watching_node(local, name, networks_of=list(args.awaited.values()), dns=dns)
    if isinstance(args, steps.AwaitDns):
        return watching_node(local, name, networks_of=[name], dns=local.distribution.has_admin_kubeconfig())
    return watching_node(local, name) if isinstance(args, _NEED_THE_NODE) else nullcontext()


def watching_node(
    local: LocalNode,
    name: str,
    *,
    networks_of: Collection[str] = (),
    dns: bool = False,
    has_quorum: Callable[[], bool] = lambda: True,
) -> AbstractContextManager[None]:
    """Watches the units of this host, whose node has this name.

    It also watches kube-proxy and the network plugin on the nodes in `networks_of` and, with `dns`, CoreDNS. While
    `has_quorum` says no, a program that only times out on dqlite is slow, however often it ends.
    """

    def read(deadline: Deadline) -> list[Program]:
        units = unit_programs(local.distribution.units(), name, deadline)
        if any(program.name == K8S_DQLITE for program in units) and not has_quorum():
            units = [
                one if one.has_own_fault or one.name == K8S_DQLITE else replace(one, restarts=None) for one in units
            ]
        pods = attempt(lambda: _addons(local, name, deadline.within(_PODS_SECONDS))) if networks_of or dns else None
        network = [program for program in pods or () if program.name != COREDNS and program.node in networks_of]
        servers = [program for program in pods or () if program.name == COREDNS and dns]
        # One that works is enough.
        served = any(program.running and not program.fatal_line for program in servers)
        return [*units, *network, *(() if served else servers)]

    return watching(local.deadline, read)


def _addons(local: LocalNode, name: str, deadline: Deadline) -> list[Program]:
    if local.distribution.has_admin_kubeconfig():
        return addon_programs(local.admin, deadline)
    return own_addon_programs(local.host, name, deadline)
