"""The steps of a backup and of a restore. restore.json on the host tells the next run how far a restore got."""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Protocol, runtime_checkable

from ..._archives import snapshot_archive
from ..._archives.archive_path import free_space
from ..._core.errors import KubeError, refusal
from ..._k3s.node_addresses import readdress_node
from ..._kube.local_data import with_files
from ..._kube.node_operations import delete_node
from ..._kube.nodes import NODES
from ..._model.snapshots import check_room
from ..._model.versions import same_minor
from ..model.record import RestoreProgress, Stage
from ..plan import backup_steps
from .context import Context
from .local_node import LocalNode, read_restore_progress
from .messages import Learned
from .node_steps import await_service


@runtime_checkable
class OwnSnapshots(Protocol):
    """The backups of a distribution that also takes snapshots by itself."""

    def own_snapshots(self) -> Sequence[Path]:
        """Returns the files of those on this host."""

    def tokens(self, unpacked: Path) -> tuple[str, ...]:
        """Returns the tokens on this host that may open one. `unpacked` is the folder of an unfinished restore."""


def find_volumes(context: Context, args: backup_steps.FindVolumes) -> None:
    """Tells which of the paths hold files here. In a restore, it tells which did when the host was halted."""
    progress = read_restore_progress(context.host)
    paths = progress.paths_with_data if progress and progress.stage is not Stage.DONE else None
    if paths is None:
        paths = with_files(context.host.run, args.paths, context.deadline)
    context.reply.learned = Learned(paths_with_data=paths)


def save(context: Context, args: backup_steps.SaveSnapshot) -> None:
    """Writes an archive for the controller to fetch, and gives it to the user that Ansible logs in as."""
    backups, download = context.distribution.backups(), Path(context.request.download)
    content = _emptied(context.local, "backup")
    try:
        check_space(context, backup_steps.CheckSpace(backups.size()))
        backups.save(content)
        snapshot_archive.write(download, args.origin, content, context.deadline)
    finally:
        shutil.rmtree(content, ignore_errors=True)
    _hand_to_login_user(download)


def fetch(context: Context, args: backup_steps.FetchSnapshot) -> None:
    """Lists the distribution's own snapshots, and leaves a copy of the named one for the controller to fetch."""
    backups, download = context.distribution.backups(), Path(context.request.download)
    context.reply.changed = False
    if not isinstance(backups, OwnSnapshots):
        return
    files = backups.own_snapshots() if args.name else ()
    named = next((file for file in files if args.name in (file.name, f"file://{file}")), None)
    if named:
        name = context.host.hostname()
        check_room(f"{download.parent} on {name}", free_space(download), named.stat().st_size, name)
        download.touch(0o600)
        context.deadline.call(lambda: shutil.copyfile(named, download), f"a copy of {named}")
        _hand_to_login_user(download)
    context.reply.learned = Learned(
        own_snapshots={file.name: file.stat().st_mtime for file in files},
        sent_snapshot=named.name if named else "",
        tokens=backups.tokens(unpacked(context.local)),
    )


def _hand_to_login_user(download: Path) -> None:
    folder = download.parent.stat()
    os.chown(download, folder.st_uid, folder.st_gid)


def check_space(context: Context, args: backup_steps.CheckSpace) -> None:
    name = context.host.hostname()
    for folder in context.distribution.backups().folders():
        free = free_space(context.host.path(folder) / "-")
        check_room(f"{folder} on {name}", free, args.needed, name)


def unpack(context: Context, args: backup_steps.Unpack) -> None:
    """Unpacks the uploaded archive, and refuses one that this host could not load."""
    local, upload = context.local, Path(context.request.uploads[backup_steps.ARCHIVE])
    snapshot = snapshot_archive.read(upload, context.deadline, into=_emptied(local, "restore"))
    found = context.distribution.installation()
    try:
        if snapshot.id != args.sha256:
            raise KubeError("The archive was replaced after it had been checked.")
        context.distribution.backups().check(unpacked(local))
        # A host that was installed from files shows its version only now.
        if found and found.version and not same_minor(found.version, snapshot.origin.version):
            message = f"The archive is of Kubernetes {snapshot.origin.version}, and this host has {found.version}."
            raise refusal("archive_mismatch", message, "Run evenkeel.kube.reset, and install that minor version.")
    except KubeError:
        discard(local)
        raise


def halt(context: Context, args: backup_steps.Halt) -> None:
    progress = args.progress
    if progress.paths_with_data is None and args.paths:
        progress = replace(progress, paths_with_data=with_files(context.host.run, args.paths, context.deadline))
    context.local.save_progress(progress)
    context.distribution.backups().halt()


def restore(context: Context, args: backup_steps.Restore) -> None:
    local, backups, progress = context.local, context.distribution.backups(), _progress(context)
    if progress.stage is Stage.STOPPED:
        backups.clear()
        backups.load(context.node, unpacked(local), others_follow=args.others_follow, new_credentials=progress.rekey)
        _reach(context, Stage.REPLACED)
    discard(local)
    context.distribution.start((), restart=True)
    await_service(context, meanwhile=cache(lambda: _readdress_nodes(local, args.nodes)))
    _delete_other_nodes(local, args.nodes)
    _reach(context, Stage.WORKING)


def rejoin(context: Context, args: backup_steps.Rejoin) -> None:
    progress = _progress(context)
    # Only once: a control plane that has begun to join may already hold a vote.
    if progress.stage is Stage.STOPPED:
        context.distribution.backups().clear()
        _reach(context, Stage.REPLACED)
    context.distribution.rejoin(
        context.node, args.labels_and_taints, args.join_token, args.servers, new_credentials=progress.rekey
    )
    await_service(context)
    _reach(context, Stage.WORKING)


def finish_restore(context: Context, args: backup_steps.FinishRestore) -> None:
    # A host that had to be installed anew has lost its restore.json.
    if progress := read_restore_progress(context.host):
        context.local.save_progress(replace(progress, stage=Stage.DONE, volumes_without_data=args.volumes_without_data))


def unpacked(local: LocalNode) -> Path:
    """Returns the folder with the content of the archive that is being restored."""
    return _folder(local, "restore")


def discard(local: LocalNode) -> None:
    shutil.rmtree(unpacked(local), ignore_errors=True)


def _progress(context: Context) -> RestoreProgress:
    progress = read_restore_progress(context.host)
    if progress is None:
        raise KubeError("The host has lost its note of this restore. Run it again, with evenkeel_force=true.")
    return progress


def _reach(context: Context, stage: Stage) -> None:
    context.local.save_progress(replace(_progress(context), stage=stage))


def _readdress_nodes(local: LocalNode, addresses: Mapping[str, str]) -> None:
    """Gives each Node its host's address. k3s can crash for as long as its Node has that of another machine."""
    for name, address in addresses.items():
        readdress_node(local.admin, name, address, local.deadline)


def _delete_other_nodes(local: LocalNode, staying: Mapping[str, str]) -> None:
    """Deletes the archive's Nodes that have no host. Their pods would otherwise wait five minutes to be moved."""
    names = [node["metadata"]["name"] for node in local.admin.items(NODES, local.deadline)]
    for name in (name for name in names if name not in staying):
        delete_node(local.admin, name, local.deadline)
        local.distribution.forget_node(local.admin, name)


def _folder(local: LocalNode, purpose: str) -> Path:
    return local.host.path(f"{local.distribution.backups().folders()[0]}/evenkeel-{purpose}")


def _emptied(local: LocalNode, purpose: str) -> Path:
    folder = _folder(local, purpose)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    return folder
