"""kind's certificates, snapshots and upgrades, gathered into one Maintenance."""

from __future__ import annotations

from ..base import Maintenance
from . import images, restoring, snapshots, unpacking, upgrading
from .certificates import read, renew
from .node import PKI, STATE


class KindMaintenance(Maintenance):
    data_folder = "/var"
    ca_file = f"{PKI}/ca.crt"
    aside_folder = STATE
    content_store = "/var/lib/containerd/io.containerd.content.v1.content"

    certificates = staticmethod(read)
    version = staticmethod(images.stored_version)
    fixed_settings = staticmethod(snapshots.fixed_settings)
    capture = staticmethod(snapshots.capture)
    snapshotter = staticmethod(unpacking.snapshotter)
    check_restorable = staticmethod(restoring.check_restorable)
    halt = staticmethod(restoring.halt)
    stop_system_pods = staticmethod(restoring.stop_system_pods)
    prepare = staticmethod(restoring.prepare)
    restore = staticmethod(restoring.restore)
    restore_keys = staticmethod(restoring.restore_keys)
    resume = staticmethod(restoring.resume)
    await_service_rules = staticmethod(restoring.await_service_rules)
    settle = staticmethod(snapshots.settle)
    renew = staticmethod(renew)
    stage = staticmethod(upgrading.stage)
    upgrade = staticmethod(upgrading.upgrade)
    finish_upgrade = staticmethod(upgrading.finish)
