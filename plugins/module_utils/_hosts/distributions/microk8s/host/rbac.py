"""Finds out whether this control plane enforces RBAC.

`microk8s status` cannot tell: it looks for a ClusterRole, which the first API server with RBAC creates for all.
"""

from __future__ import annotations

from ....._core.deadline import Deadline, attempt
from ....._kube.api import Kube
from . import config_text

ADDON = "rbac"
FLAG = "--authorization-mode"
# As the add-on sets it.
MODE = "RBAC,Node"
_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


def is_configured(arguments: str) -> bool | None:
    """Returns whether the API server's args file turns RBAC on, or None if it leaves that to a file of the user's."""
    if config_text.flag(arguments, "--authorization-config"):
        return None
    modes = config_text.flag(arguments, FLAG).split(",")
    return "RBAC" in modes and "AlwaysAllow" not in modes


def allows_everything(kube: Kube, deadline: Deadline) -> bool:
    """Asks the API server, which may have started before its args file changed. A review is not stored."""
    spec = {"user": "evenkeel:nobody", "resourceAttributes": {"group": "*", "resource": "*", "verb": "*"}}
    review = {"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec}
    answer = attempt(lambda: kube.request_once("POST", _REVIEWS, deadline, review)) or {}
    return bool(answer.get("status", {}).get("allowed"))
