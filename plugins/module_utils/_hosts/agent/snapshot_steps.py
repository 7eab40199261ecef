"""The steps that move an archive's content off and onto this host."""

from __future__ import annotations

import os
import shutil
from pathlib import Path

from ..._archives import snapshot_archive
from ..._core.errors import KubeError, refusal
from ..._kube.api import Object
from ..._kube.nodes import NODES, delete_node
from ..._model.snapshots import Origin, check_room
from ..._model.versions import same_minor
from ..model.state import Data
from .local_node import Local


def save(local: Local, origin: Origin, download: Path) -> None:
    """The archive is left to the owner of its folder, which is the user that Ansible logs in as."""
    backups = local.distribution.backups()
    content = _emptied(local, "backup")
    try:
        check_space(local, backups.size())
        backups.save(content)
        snapshot_archive.write(download, origin, content, local.deadline)
    finally:
        shutil.rmtree(content, ignore_errors=True)
    folder = download.parent.stat()
    os.chown(download, folder.st_uid, folder.st_gid)


def check_space(local: Local, needed: int) -> None:
    name = local.host.hostname()
    for folder in local.distribution.backups().folders():
        check_room(f"{folder} on {name}", snapshot_archive.free_space(local.host.path(folder) / "-"), needed, name)


def unpack(local: Local, upload: Path, expected: str) -> None:
    snapshot = snapshot_archive.read(upload, local.deadline, into=_emptied(local, "restore"))
    found = local.distribution.installation()
    try:
        if snapshot.id != expected:
            raise KubeError("The archive was replaced after it had been checked.")
        local.distribution.backups().check(unpacked(local))
        # A host that was installed from files shows its version only now.
        if found and found.version and not same_minor(found.version, snapshot.origin.version):
            message = f"The archive is of Kubernetes {snapshot.origin.version}, and this host has {found.version}."
            raise refusal("archive_mismatch", message, "Run evenkeel.kube.reset, and install that minor version.")
    except KubeError:
        discard(local)
        raise


def unpacked(local: Local) -> Path:
    return _folder(local, "restore")


def discard(local: Local) -> None:
    shutil.rmtree(unpacked(local), ignore_errors=True)


def readdress_nodes(local: Local, addresses: Data) -> None:
    """k3s can crash for as long as its Node has the address of another machine of that name."""
    for name, address in addresses.items():

        def move(node: Object, address: str = address) -> None:
            for entry in node["status"].get("addresses", ()):
                if entry["type"] == "InternalIP" and ":" not in entry["address"]:
                    entry["address"] = address

        local.admin.update(f"{NODES}/{name}/status", move, local.deadline)


def delete_other_nodes(local: Local, staying: Data) -> None:
    """Their pods would otherwise wait five minutes to be moved."""
    names = [node["metadata"]["name"] for node in local.admin.items(NODES, local.deadline)]
    for name in (name for name in names if name not in staying):
        delete_node(local.admin, name, local.deadline)
        local.distribution.forget_node(local.admin, name)


def _folder(local: Local, purpose: str) -> Path:
    return local.host.path(f"{local.distribution.backups().folders()[0]}/evenkeel-{purpose}")


def _emptied(local: Local, purpose: str) -> Path:
    folder = _folder(local, purpose)
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(mode=0o700, parents=True)
    return folder
