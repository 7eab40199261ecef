"""An admission webhook that the API server cannot call, and that therefore blocks requests."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from .._core.errors import Problem, RefusalError

NODES, SYSTEM_PODS, WORKLOADS = "nodes", "system pods", "workloads"


@dataclass(frozen=True)
class FailingWebhook:
    name: str
    # The object that defines it, as kubectl takes it, such as validatingwebhookconfiguration/policy.
    configuration: str
    # Why the call failed, in the API server's words.
    error: str
    # Whether its backend may still come up by itself.
    starting: bool = False
    # What it was seen to block: NODES, SYSTEM_PODS or WORKLOADS.
    blocks: tuple[str, ...] = ()

    def problem(self) -> Problem:
        remedy = f"Bring its backend back, or remove the webhook with `kubectl delete {self.configuration}`."
        if SYSTEM_PODS in self.blocks:
            # A controller whose pods were refused waits ever longer before it tries again, up to 17 minutes.
            remedy += " If a node then lacks its pods, run `kubectl --namespace kube-system rollout restart daemonset`."
        return Problem(
            "webhook_down",
            f"The admission webhook {self.name} fails closed and does not answer, so the API refuses what it "
            f"covers: {self.error}.",
            remedy,
        )


def check_admits_nodes(webhooks: Iterable[FailingWebhook]) -> None:
    """Refuses to join a node whose kubelet could not register its Node."""
    if blocking := [webhook.problem() for webhook in webhooks if NODES in webhook.blocks]:
        raise RefusalError(*blocking)
