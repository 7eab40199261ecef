"""The steps of an upgrade. upgrade.json on the host tells the next run how far they got."""

from __future__ import annotations

from dataclasses import replace

from ..._core.errors import KubeError
from ..._model.versions import same_minor
from ..model.record import UpgradeProgress
from ..plan import steps
from ..plan.upgrade import check_target
from . import waits
from .cluster_steps import transfer_leadership
from .context import Context
from .local_node import UPGRADE_PROGRESS, read_record, read_upgrade_progress
from .node_steps import await_service


def stage(context: Context, args: steps.StageUpgrade) -> None:
    local, uploads = context.local, context.request.uploads
    record, before = read_record(context.host), read_upgrade_progress(context.host)
    local.save_progress(before or UpgradeProgress())
    try:
        local.receive(uploads, args.package)
        version = context.distribution.stage(args.package, record.settings if record else {})
        check_target(version, args.limits)
    except KubeError:
        # `site` would take them for the files that the host runs.
        local.unstage(uploads)
        if before is None:
            context.host.remove(UPGRADE_PROGRESS)
        raise
    local.save_progress(replace(before or UpgradeProgress(), version=version))


def upgrade(context: Context, args: steps.Upgrade) -> None:
    progress = read_upgrade_progress(context.host) or UpgradeProgress()
    if context.node.is_control_plane:
        transfer_leadership(context)
    context.local.save_progress(replace(progress, begun=True))
    context.distribution.upgrade(args.package)
    found, record = context.distribution.installation(), read_record(context.host)
    # A store's channel may have a newer patch by now.
    if found is None or not same_minor(found.version, progress.version):
        raise KubeError(f"It has {found.version if found else 'nothing'} installed, and not {progress.version}.")
    if record and "channel" in args.package:
        context.local.amend(settings={**record.settings, "channel": args.package["channel"]})
    await_service(context)
    waits.await_version(context.local, context.node)


def finish_upgrade(context: Context) -> None:
    context.host.remove(UPGRADE_PROGRESS)
