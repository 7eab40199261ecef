"""The Secrets in which a k3s cluster keeps the password of each node."""

from __future__ import annotations

from .._core.deadline import Deadline
from .._kube.api import SYSTEM, Kube


def forget_password(kube: Kube, name: str, deadline: Deadline) -> None:
    """Deletes a node's Secret, which outlives its Node by minutes. Until then, a new node of that name is refused."""
    kube.delete(f"{SYSTEM}/secrets/{name}.node-password.k3s", deadline)
