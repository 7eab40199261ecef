"""Finding the PodDisruptionBudgets that cover a pod. The message of a refused eviction does not name them."""

from __future__ import annotations

from collections.abc import Mapping

from .._core.deadline import Deadline
from .api import Kube, Object


def budgets_of(kube: Kube, pod: Object, deadline: Deadline) -> list[str]:
    """Returns the budgets that select the pod, as namespace/name."""
    namespace, labels = pod["metadata"]["namespace"], pod["metadata"].get("labels", {})
    listing = kube.request_once("GET", f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets", deadline) or {}
    covering = (budget for budget in listing.get("items") or () if _selects(budget["spec"].get("selector"), labels))
    return [f"{namespace}/{budget['metadata']['name']}" for budget in covering]


def _selects(selector: Object | None, labels: Mapping[str, str]) -> bool:
    """Returns whether a label selector matches. An empty one matches every pod, and a missing one none."""
    if selector is None:
        return False
    equal = all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())
    return equal and all(_holds(rule, labels) for rule in selector.get("matchExpressions", ()))


def _holds(rule: Object, labels: Mapping[str, str]) -> bool:
    exists, listed = rule["key"] in labels, labels.get(rule["key"]) in (rule.get("values") or ())
    return {"In": listed, "NotIn": not listed, "Exists": exists, "DoesNotExist": not exists}[rule["operator"]]
