"""The steps that install, start, stop and uninstall this host's own node. Each checks again what its plan relied on."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace

from ..._core.codec import Data
from ..._core.deadline import NotYetError, attempt
from ..._core.errors import KubeError, RefusalError, ReplanError
from ..._kube.external_datastore import why_unreachable
from ..._model.certificates import due_leaves
from ..._model.datastore import SQLITE
from ..._model.health import datastore_unreachable
from ..._model.node import Phase
from ..model.record import HostRecord
from ..plan import steps
from ..system import keepalived
from ..system.facts import booted_at
from . import rollback, waits
from .cluster_steps import readdress, transfer_leadership
from .context import Context
from .local_node import read_record
from .messages import Learned


def resolve_version(context: Context, args: steps.ResolveVersion) -> None:
    context.reply.learned = Learned(version=context.distribution.resolve_version(args.package, args.settings))


def probe_datastore(context: Context, args: steps.ProbeDatastore) -> None:
    if why := why_unreachable(args.addresses, context.deadline):
        raise RefusalError(datastore_unreachable(why, context.node.name))


def install(context: Context, args: steps.Install) -> None:
    package = {**args.package, "version": args.version} if args.version else args.package
    context.local.delete_progress()
    context.local.save(_new_record(context, args.phase, args.settings))
    context.local.receive(context.request.uploads, package)
    # A join that a killed run began goes on by itself, and stopping a voter may cost quorum.
    found = context.distribution.installation() if args.may_be_joining else None
    if found and found.joined:
        raise ReplanError(f"{context.node.name} has joined meanwhile.")
    # A former control plane's would take the address as soon as its API is ready, whoever holds it.
    keepalived.remove(context.host, context.deadline)
    context.distribution.install(context.node, package, args.settings)


def bootstrap(context: Context, args: steps.Bootstrap) -> None:
    context.distribution.bootstrap(context.node, args.settings, args.labels_and_taints)
    await_service(context, args.settings)


def join(context: Context, args: steps.Join) -> None:
    context.distribution.join(context.node, args.settings, args.labels_and_taints, args.join_token)
    await_service(context, args.settings)


def configure(context: Context, args: steps.Configure) -> None:
    context.local.receive(context.request.uploads, args.package)
    context.distribution.configure(context.node, args.package, args.settings)
    record = read_record(context.host)
    kept = args.settings["kept"]
    if args.restart_follows:
        # Until that restart, the record must go on saying what the node works with.
        kept = record.settings if record else args.settings.get("found", {})
    context.local.save(replace(record or _new_record(context, Phase.MEMBER, args.settings), settings=kept))


def start(context: Context, args: steps.Start) -> None:
    with _rolling_back(context):
        _reconfigure(context, args)
        if args.labels_and_taints is not None:
            context.distribution.prepare_registration(args.labels_and_taints)
        if args.with_datastore:
            context.distribution.stop_datastore()
        context.distribution.start(args.servers, restart=args.restart)


def stop(context: Context) -> None:
    context.distribution.stop()


def restart(context: Context, args: steps.Restart) -> None:
    if context.node.is_control_plane:
        transfer_leadership(context)
    with _rolling_back(context):
        _reconfigure(context, args)
        context.distribution.start((), restart=True)
    await_service(context, args.settings)
    found = context.distribution.installation() if args.renew else None
    still_due = [leaf.name for leaf in due_leaves(found.certificates if found else (), time.time())]
    if still_due:
        raise KubeError(f"{context.distribution.name} has not renewed {', '.join(still_due)}.")


def migrate_datastore(context: Context) -> None:
    def copied() -> None:
        if context.distribution.store().observe(context.deadline).type == SQLITE:
            raise NotYetError("it is still copying")

    context.distribution.migrate_datastore()
    await_service(context)
    context.deadline.poll(copied, f"{context.node.name} to move from SQLite to etcd")


def give_kubectl(context: Context, args: steps.GiveKubectl) -> None:
    context.distribution.give_kubectl(args.user, context.request.cluster)


def take_kubectl(context: Context) -> None:
    context.distribution.take_kubectl()


def uninstall(context: Context) -> None:
    record = read_record(context.host)
    # A host that never joined must go on saying so, or its own CA would pass for a cluster's.
    if record and record.phase is Phase.MEMBER:
        context.local.amend(phase=Phase.LEAVING)
    keepalived.remove(context.host, context.deadline)
    context.distribution.uninstall()
    context.local.forget()


def await_service(context: Context, settings: Data | None = None, meanwhile: Callable[[], None] = lambda: None) -> None:
    """Waits until the node works. If it does not with new settings, it gets the old ones back, and the step fails."""
    with _rolling_back(context):
        try:
            _await_and_confirm(context, settings, meanwhile)
        except KubeError as error:
            _replan_if_damaged(context, error)
            raise


def _rolling_back(context: Context) -> AbstractContextManager[None]:
    return rollback.rolling_back(context, lambda: _await_and_confirm(context, None, lambda: None))


def _replan_if_damaged(context: Context, error: KubeError) -> None:
    """Asks for a new plan if the node's start has shown that its data is damaged. That plan joins it or refuses."""
    record, found = read_record(context.host), attempt(context.distribution.installation)
    if record and record.phase is Phase.MEMBER and found and found.damage:
        raise ReplanError(f"{context.node.name} cannot start: {found.damage}.") from error


def _await_and_confirm(context: Context, settings: Data | None, meanwhile: Callable[[], None]) -> None:
    """Waits until the node works, and then records that it is a member whose settings are verified."""
    record = read_record(context.host)
    # The only control plane has no other to correct its Node before it starts with a new address.
    readdresses = context.distribution.needs_readdressing and context.node.is_control_plane
    pinned = record.settings.get("address") if readdresses and record and record.unproven else None

    def once_api_answers() -> None:
        meanwhile()
        if pinned == context.node.address:
            readdress(context)

    service = waits.await_service(rollback.with_time_to_roll_back(context.local), context.node, once_api_answers)
    if record and context.distribution.finish_setup(context.node, settings or {"kept": record.settings}):
        service = waits.await_service(context.local, context.node)
    context.local.confirm()
    context.reply.start = booted_at(context.host), service.started_at


def await_dns(context: Context, args: steps.AwaitDns) -> None:
    if args.query:
        waits.await_dns(args.query, context.deadline)


def _new_record(context: Context, phase: Phase, settings: Data) -> HostRecord:
    return HostRecord(context.request.cluster, context.distribution.name, context.node.role, phase, settings["kept"])


def _reconfigure(context: Context, args: steps.Start | steps.Restart) -> None:
    """Applies the step's settings, if it has any, and renews its certificates."""
    if not args.settings:
        return
    rollback.apply_settings(context, args.settings, args.changes)
    if args.renew:
        context.distribution.renew(args.renew)
    if args.issued:
        context.distribution.install_certificates(args.issued)
