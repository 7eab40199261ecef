"""Runs one step on this host: finds its function, and holds the locks that it needs."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, TypeVar

from ..._core.deadline import Deadline
from ..._core.errors import KubeError, RefusalError, warning
from ..distributions.table import host_distribution
from ..model.step import StepArgs
from ..plan import backup_steps, steps
from ..system import port_probe, setup
from ..system.host import Host
from . import (
    cluster_steps,
    node_steps,
    recovery_steps,
    secret_steps,
    snapshot_steps,
    space_alarm,
    upgrade_steps,
    virtual_address_steps,
)
from .context import Context, StillWaitingError
from .local_node import LocalNode
from .messages import Reply, Request
from .quorum_lock import guarding_quorum
from .watching import watching_step

ArgsT = TypeVar("ArgsT", bound=StepArgs)
_Entry = tuple[type[StepArgs], Callable[[Context, Any], None]]


def _with_args(kind: type[ArgsT], function: Callable[[Context, ArgsT], None]) -> _Entry:
    """Pairs a kind of step with its function, so that mypy checks that the two fit."""
    return kind, function


def _without_args(kind: Callable[[], StepArgs], function: Callable[[Context], None]) -> _Entry:
    return type(kind()), lambda context, _args: function(context)


FUNCTIONS = dict(
    (
        _with_args(steps.ResolveVersion, node_steps.resolve_version),
        _with_args(steps.Install, node_steps.install),
        _with_args(steps.Bootstrap, node_steps.bootstrap),
        _with_args(steps.Join, node_steps.join),
        _with_args(steps.Configure, node_steps.configure),
        _with_args(steps.Start, node_steps.start),
        _without_args(steps.Stop, node_steps.stop),
        _with_args(steps.Restart, node_steps.restart),
        _with_args(steps.RenewCertificates, node_steps.restart),
        _without_args(steps.MigrateDatastore, node_steps.migrate_datastore),
        _without_args(steps.Uninstall, node_steps.uninstall),
        _with_args(steps.ProbeDatastore, node_steps.probe_datastore),
        _with_args(steps.GiveKubectl, node_steps.give_kubectl),
        _without_args(steps.TakeKubectl, node_steps.take_kubectl),
        _without_args(steps.AwaitService, node_steps.await_service),
        _with_args(steps.AwaitDns, node_steps.await_dns),
        _with_args(steps.CreateJoinToken, cluster_steps.create_join_token),
        _with_args(steps.IssueCertificates, cluster_steps.issue_certificates),
        _with_args(steps.SetAddon, cluster_steps.set_addon),
        _with_args(steps.RestoreAddon, cluster_steps.restore_addon),
        _with_args(steps.Label, cluster_steps.label),
        _with_args(steps.LabelAfterJoin, cluster_steps.label_after_join),
        _with_args(steps.Drain, cluster_steps.drain),
        _without_args(steps.ReaddressNode, cluster_steps.readdress),
        _without_args(steps.Uncordon, cluster_steps.uncordon),
        _without_args(steps.TransferLeadership, cluster_steps.transfer_leadership),
        _without_args(steps.PrepareRemoval, cluster_steps.prepare_removal),
        _with_args(steps.RemoveMember, cluster_steps.remove_member),
        _with_args(steps.RemoveNode, cluster_steps.remove_node),
        _without_args(steps.Defragment, space_alarm.defragment),
        _without_args(steps.ClearAlarm, space_alarm.clear_alarm),
        _with_args(steps.RestartPods, cluster_steps.restart_pods),
        _with_args(steps.AwaitReady, cluster_steps.await_ready),
        _without_args(steps.AwaitMember, recovery_steps.await_member),
        _with_args(steps.AwaitElection, recovery_steps.await_election),
        _without_args(steps.StopForRecovery, recovery_steps.stop),
        _without_args(steps.SetDataAside, recovery_steps.set_data_aside),
        _with_args(steps.Recover, recovery_steps.recover),
        _with_args(steps.ConfigureKeepalived, virtual_address_steps.configure),
        _without_args(steps.RemoveKeepalived, virtual_address_steps.remove),
        _without_args(steps.AwaitVirtualAddress, virtual_address_steps.await_address),
        _with_args(steps.StageToken, secret_steps.stage_token),
        _with_args(steps.RotateToken, secret_steps.rotate_token),
        _with_args(steps.SwitchToken, secret_steps.switch_token),
        _without_args(steps.PrepareEncryption, secret_steps.prepare_encryption),
        _without_args(steps.EncryptSecrets, secret_steps.encrypt_secrets),
        _with_args(backup_steps.FindVolumes, snapshot_steps.find_volumes),
        _with_args(backup_steps.SaveSnapshot, snapshot_steps.save),
        _with_args(backup_steps.FetchSnapshot, snapshot_steps.fetch),
        _with_args(backup_steps.CheckSpace, snapshot_steps.check_space),
        _with_args(backup_steps.Unpack, snapshot_steps.unpack),
        _with_args(backup_steps.Halt, snapshot_steps.halt),
        _with_args(backup_steps.Restore, snapshot_steps.restore),
        _with_args(backup_steps.Rejoin, snapshot_steps.rejoin),
        _with_args(backup_steps.FinishRestore, snapshot_steps.finish_restore),
        _with_args(steps.StageUpgrade, upgrade_steps.stage),
        _with_args(steps.Upgrade, upgrade_steps.upgrade),
        _without_args(steps.FinishUpgrade, upgrade_steps.finish_upgrade),
    )
)
_ONE_AT_A_TIME = (
    backup_steps.SaveSnapshot,
    backup_steps.Unpack,
    backup_steps.Halt,
    backup_steps.Restore,
    backup_steps.Rejoin,
    steps.StopForRecovery,
    steps.SetDataAside,
    steps.Recover,
    steps.StageToken,
    steps.RotateToken,
    steps.SwitchToken,
    steps.PrepareEncryption,
    steps.EncryptSecrets,
    steps.StageUpgrade,
    steps.Upgrade,
)


def run_step(host: Host, request: Request, deadline: Deadline, reply: Reply, *, guarded: bool = False) -> None:
    """Runs the request's step, and fills in the reply. `guarded` says that the caller holds the quorum lock."""
    args = request.step.args
    reply.changed = args.action not in steps.CHANGES_NOTHING
    # The steps of preflight also run on hosts that only have a container engine, and so no distribution.
    if isinstance(args, steps.Listen):
        port_probe.listen(args.ports, args.seconds, deadline)
    elif isinstance(args, steps.StopListening):
        port_probe.stop_listening(deadline)
    elif isinstance(args, steps.ProbePorts):
        closed = port_probe.connect(args.targets, deadline)
        if closed:
            raise RefusalError(*closed)
    elif isinstance(args, steps.Prepare):
        try:
            setup.prepare(host, args.setup, deadline)
        except KubeError as error:
            # A member's faults must not keep it from being healed.
            if not args.tolerant:
                raise
            remedy = "Put that right, and run again."
            reply.warnings.append(warning("not_prepared", str(error), remedy, request.step.node.name))
    else:
        local = LocalNode(host_distribution(request.distribution)(host, deadline))
        guard = nullcontext() if guarded else guarding_quorum(local, [request.step])
        with local.step_lock() if isinstance(args, _ONE_AT_A_TIME) else nullcontext(), guard:
            try:
                with watching_step(local, request.step):
                    FUNCTIONS[type(args)](Context(local, request, reply), args)
            except StillWaitingError as waiting:
                reply.waiting = str(waiting)
