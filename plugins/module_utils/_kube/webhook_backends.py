"""Reading admission webhooks, and judging whether the backend of one that fails is still starting.

The API's client uses this too, so these functions are given a function that gets an object by its path.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Optional
from urllib.parse import quote

from .._core.times import parse_time
from .._model.health import STARTING_SECONDS
from .._model.webhooks import FailingWebhook
from .node_leases import LEASES, renewal_times

Item = dict[str, Any]
Get = Callable[[str], Optional[Item]]

_KINDS = ("mutatingwebhookconfiguration", "validatingwebhookconfiguration")
CONFIGURATIONS = tuple(f"/apis/admissionregistration.k8s.io/v1/{kind}s" for kind in _KINDS)
FAILED_CALL = re.compile(r'failed calling webhook "([^"]+)": (?:failed to call webhook: )?(.*)')
# For this long after its node has booted, a pod's status may be from before, and its network may not work.
_BOOT_SECONDS = 60
# A kubelet's back-off reaches a minute with the fifth crash in a row.
_STUCK = re.compile(r"back-off [0-9]+m|ImagePullBackOff|ErrImageNeverPull|InvalidImageName")


def failing_closed(configurations: Iterable[Item | None]) -> Iterator[tuple[str, Item]]:
    """Yields the webhooks that refuse a request if they cannot be called, each after the name of its configuration.

    `configurations` are the lists at the paths CONFIGURATIONS.
    """
    for kind, listed in zip(_KINDS, configurations):
        for item in (listed or {}).get("items") or ():
            for webhook in item.get("webhooks") or ():
                if webhook.get("failurePolicy") != "Ignore":
                    yield f"{kind}/{item['metadata']['name']}", webhook


def examine(
    get: Get, configuration: str, webhook: Item, error: str, boots: Mapping[str, float] | None = None
) -> FailingWebhook:
    """Describes a webhook whose call failed. `boots` has the boot time of each running node, if those are known."""
    now = max(renewal_times((get(LEASES) or {}).get("items") or ()).values(), default=0)
    pods = backend_pods(get, webhook)
    if pods is None:
        starting = any(now - boot < _BOOT_SECONDS for boot in (boots or {}).values())
    else:
        starting = any(_is_starting(pod, now, boots) for pod in pods)
    return FailingWebhook(webhook["name"], configuration, error.rstrip("."), starting)


def backend_pods(get: Get, webhook: Item) -> list[Item] | None:
    """Returns the pods behind a webhook's Service, or None if its backend is outside the cluster."""
    target = webhook["clientConfig"].get("service")
    if target is None:
        return None
    namespace = f"/api/v1/namespaces/{target['namespace']}"
    service = get(f"{namespace}/services/{target['name']}")
    if service is None:
        return []
    selector = ",".join(f"{key}={value}" for key, value in (service["spec"].get("selector") or {}).items())
    if not selector:
        return None
    pods = (get(f"{namespace}/pods?labelSelector={quote(selector, safe=',')}") or {}).get("items") or ()
    return [pod for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def _is_starting(pod: Item, now: float, boots: Mapping[str, float] | None) -> bool:
    node, status = pod["spec"].get("nodeName"), pod.get("status", {})
    if node and boots is not None and node not in boots:
        return False
    boot = (boots or {}).get(node, 0)
    if now - boot < _BOOT_SECONDS:
        return True
    containers = (*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ()))
    if any(_STUCK.search(str(container.get("state", {}).get("waiting", ""))) for container in containers):
        return False
    changes = [pod["metadata"].get("creationTimestamp")]
    changes += [condition.get("lastTransitionTime") for condition in status.get("conditions", ())]
    return now - max([boot, *map(parse_time, filter(None, changes))]) < STARTING_SECONDS
