"""kind's certificates, snapshots and upgrades, gathered into one Maintenance."""

from __future__ import annotations

from ..base import Maintenance
from . import images, snapshots, upgrading
from .certificates import read, renew
from .node import PKI


class KindMaintenance(Maintenance):
    data_folder = "/var"
    ca_file = f"{PKI}/ca.crt"

    certificates = staticmethod(read)
    version = staticmethod(images.stored_version)
    fixed_settings = staticmethod(snapshots.fixed_settings)
    capture = staticmethod(snapshots.capture)
    check_restorable = staticmethod(snapshots.check_restorable)
    halt = staticmethod(snapshots.halt)
    restore = staticmethod(snapshots.restore)
    settle = staticmethod(snapshots.settle)
    renew = staticmethod(renew)
    stage = staticmethod(upgrading.stage)
    upgrade = staticmethod(upgrading.upgrade)
    finish_upgrade = staticmethod(upgrading.finish)
