"""The option `manifests` on a cluster in containers. Its code is loaded only by a task that gives it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..._kube.api import Object
from ..distributions.base import Cluster

if TYPE_CHECKING:
    from ..._kube.manifests.applying import Manifests


def manifests(cluster: Cluster, objects: Sequence[Object]) -> Manifests:
    from ..._kube.manifests.applying import Manifests

    kube = cluster.api()
    return Manifests(objects, kube, kube.run_kubectl, cluster.deadline)
