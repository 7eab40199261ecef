"""Finding an admission webhook that keeps new workloads or Nodes out because it cannot be called.

A server-side dry run lets the API server apply the webhooks' selectors and conditions, and stores nothing. It is made
only if a webhook that fails closed has a rule for the resource, so most clusters never see one.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from .._core.deadline import Deadline, in_parallel
from .._core.errors import DeadlineError, KubeError, RefusalError
from .._model.webhooks import NODES, SYSTEM_PODS, WORKLOADS, FailingWebhook
from .api import SYSTEM, ApiError, Kube, Object
from .nodes import is_ready
from .webhook_backends import FAILED_CALL, Item, backend_pods, examine, failing_closed

# A little more than the default timeout of a webhook.
_DRY_RUN_SECONDS = 12
_PAUSE_SECONDS = 5
_PATIENCE_SECONDS = 15
_LABELS = {"app": "evenkeel-dry-run"}
_METADATA = {"name": "evenkeel-dry-run", "labels": _LABELS}
# It meets the strictest Pod Security level, which is checked before the validating webhooks are called.
_POD_SPEC = {
    "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
    "containers": [
        {
            "name": "main",
            "image": "registry.k8s.io/pause:3.10",
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
    ],
}
_POD = {"apiVersion": "v1", "kind": "Pod", "metadata": _METADATA, "spec": _POD_SPEC}
_DEPLOYMENT = {
    "apiVersion": "apps/v1",
    "kind": "Deployment",
    "metadata": _METADATA,
    "spec": {"selector": {"matchLabels": _LABELS}, "template": {"metadata": {"labels": _LABELS}, "spec": _POD_SPEC}},
}


@dataclass(frozen=True)
class _DryRun:
    path: str
    body: Object
    subject: str

    def is_covered_by(self, webhook: Item) -> bool:
        group, resource = self.body["apiVersion"].rpartition("/")[0], self.path.rpartition("/")[2]
        return any(
            {"*", "CREATE"}.intersection(rule.get("operations", ()))
            and {"*", group}.intersection(rule.get("apiGroups", ()))
            and {"*", "*/*", resource, f"{resource}/*"}.intersection(rule.get("resources", ()))
            for rule in webhook.get("rules") or ()
        )


_DRY_RUNS = (
    _DryRun(f"{SYSTEM}/pods", _POD, SYSTEM_PODS),
    _DryRun("/api/v1/nodes", {"apiVersion": "v1", "kind": "Node", "metadata": _METADATA}, NODES),
    _DryRun("/api/v1/namespaces/default/pods", _POD, WORKLOADS),
    _DryRun("/apis/apps/v1/namespaces/default/deployments", _DEPLOYMENT, WORKLOADS),
)


def failing_webhooks(
    kube: Kube, configurations: Iterable[Object | None], boots: Mapping[str, float] | None, deadline: Deadline
) -> tuple[FailingWebhook, ...]:
    """Returns the webhooks whose failure makes the API refuse a pod, a Deployment or a Node."""
    webhooks = list(failing_closed(configurations))
    get = partial(_get_if_allowed, kube, deadline)

    def failures(run: _DryRun) -> list[tuple[str, Item, str]]:
        covering = [(configuration, webhook) for configuration, webhook in webhooks if run.is_covered_by(webhook)]
        patience = deadline.within(min(_DRY_RUN_SECONDS, 0.7 * deadline.remaining))
        try:
            if covering:
                kube.send("POST", f"{run.path}?dryRun=All", run.body, patience)
        except (ApiError, DeadlineError) as error:
            if failed := FAILED_CALL.search(str(error)):
                return [(*entry, failed[2]) for entry in covering if entry[1]["name"] == failed[1]]
            if not patience.remaining:
                unready = [entry for entry in covering if not any(map(is_ready, backend_pods(get, entry[1]) or ()))]
                return [(*entry, "a request got no answer in time") for entry in unready]
        # Any other refusal comes from a webhook that works, or from a lack of rights.
        return []

    found: dict[tuple[str, str], FailingWebhook] = {}
    for run, failed in zip(_DRY_RUNS, in_parallel(failures, _DRY_RUNS) if webhooks else ()):
        for configuration, webhook, error in failed:
            key = (configuration, webhook["name"])
            known = found.get(key) or examine(get, configuration, webhook, error, boots)
            found[key] = replace(known, blocks=(*known.blocks, run.subject))
    return tuple(found.values())


def _get_if_allowed(kube: Kube, deadline: Deadline, path: str) -> Item | None:
    try:
        return kube.request_once("GET", path, deadline)
    except ApiError as error:
        if error.reason != "Forbidden":
            raise
        return None


class WebhookWatch:
    """Ends a wait for nodes when a webhook without a backend keeps blocking a Node or a pod that they need."""

    def __init__(self) -> None:
        self._pause = Deadline(_PAUSE_SECONDS)
        self._patience: Deadline | None = None

    def check(self, blocking: Callable[[], Sequence[FailingWebhook]]) -> None:
        if self._pause.remaining:
            return
        try:
            found = blocking()
        except KubeError:
            return
        self._pause = Deadline(_PAUSE_SECONDS)
        # A backend has no pod for a moment while its controller replaces it.
        self._patience = (self._patience or Deadline(_PATIENCE_SECONDS)) if found else None
        if self._patience and not self._patience.remaining:
            raise RefusalError(*(webhook.problem() for webhook in found))
