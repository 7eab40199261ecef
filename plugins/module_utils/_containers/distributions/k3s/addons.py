"""The manifest of k3s's CoreDNS, which k3s applies only when a server starts."""

from __future__ import annotations

from ...._core.yaml_reader import load_documents
from ...._kube.addons import Addon
from ...._kube.api import Object
from ...engine.machine import Machine
from ..base import Cluster
from .entrypoint import DATA

_MANIFEST = f"{DATA.root}/server/manifests/coredns.yaml"


def manifest(cluster: Cluster, machine: Machine, _addon: Addon) -> list[Object]:
    """Returns the objects in the server's file, or none if the user has told k3s to skip it."""
    skipped = machine.has(f"{_MANIFEST}.skip", cluster.deadline)
    content = None if skipped else machine.read(_MANIFEST, cluster.deadline)
    return list(load_documents(content or b"", "k3s's coredns.yaml", unique_keys=False))
