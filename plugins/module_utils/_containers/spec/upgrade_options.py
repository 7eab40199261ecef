"""What the cluster module's options ask of an upgrade."""

from __future__ import annotations

import os
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..._core.errors import KubeError
from ..._kube.kubeconfig import entries
from ..distributions.base import Distribution
from ..model.record import Record
from ..model.spec import ClusterSpec, Upgrade
from ..plan import desired_record


def parse(params: Mapping[str, Any]) -> Upgrade:
    name, batch = params["name"], params["upgrade_batch"]
    if batch < 1:
        raise KubeError(f"upgrade_batch must be at least 1, not {batch}.")
    folder = Path(params["upgrade_snapshots"] or Path(entries.private_path(name)).with_name("snapshots"))
    file = f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar.gz"
    return Upgrade(batch=batch, snapshot=str(folder.absolute() / file))


def image_asked_for(wanted: ClusterSpec, distribution: Distribution) -> str:
    image = wanted.image or os.environ.get(distribution.image_variable, "")
    if not image or (wanted.version and not desired_record.image_has_version(image, wanted.version)):
        return distribution.image_for(wanted.version)
    return image


def wanted_upgrade(wanted: ClusterSpec, record: Record, distribution: Distribution) -> Upgrade:
    """An unfinished one goes on, unless the task names another image."""
    current = record.upgrading_to or record.image
    if wanted.image:
        same = desired_record.same_image(wanted.image, current)
    else:
        same = wanted.version is None or desired_record.image_has_version(current, wanted.version)
    return replace(wanted.upgrade, image=record.upgrading_to if same else image_asked_for(wanted, distribution))
