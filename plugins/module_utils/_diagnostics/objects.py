"""Collecting objects from the Kubernetes API, and the values of its Secrets so that they can be masked."""

from __future__ import annotations

import base64
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from .._core.deadline import Deadline, in_parallel
from .._core.errors import KubeError
from .._kube.api import SYSTEM, Kube, Object
from .evidence import API, DNS, NODES, PODS, SECRETS, Evidence
from .nodes import ITEM_SECONDS
from .redaction import secrets_in_data, secrets_in_value

_LISTS = {
    NODES: "/api/v1/nodes?",
    PODS: "/api/v1/pods?",
    f"{API}events.json": "/api/v1/events?",
    f"{API}leases.json": "/apis/coordination.k8s.io/v1/leases?",
    f"{API}daemonsets.json": "/apis/apps/v1/daemonsets?",
    f"{API}deployments.json": "/apis/apps/v1/deployments?",
}
# Helm's releases are large, and compressed, so no log could show them.
_SECRETS = f"/api/v1/secrets?fieldSelector={quote('type!=helm.sh/release.v1')}&"
_PAGE, _MOST_PAGES = 250, 8
_PROBE_SECONDS = 10
# In a node each request is a kubectl, and the node may be short of memory.
_THREADS = 3


def check(kube: Kube, deadline: Deadline) -> None:
    """Raises KubeError unless the API answers. It does not ask /readyz: an API that is not ready can still be read."""
    kube.send("GET", "/api/v1/nodes?limit=1", None, deadline.within(_PROBE_SECONDS))


def collect(evidence: Evidence, kube: Kube, node: str, deadline: Deadline) -> None:
    """Adds the cluster's Nodes, pods, events, Leases, workloads and DNS settings to the evidence."""
    deadline = deadline.within(2 * ITEM_SECONDS)

    def listed(path: str) -> None:
        with evidence.trying(path, node):
            items: list[Object] = []
            for page, more in _pages(kube, _LISTS[path], deadline):
                items += map(_without_managed_fields, page)
                if more and len(items) >= _PAGE * _MOST_PAGES:
                    evidence.truncated.append(path)
                    break
            evidence.files[path] = {"items": items}
            evidence.secrets += [secret for item in items for secret in _secrets_in_pod(item)]

    def secrets() -> None:
        with evidence.trying(SECRETS, node):
            for count, (page, more) in enumerate(_pages(kube, _SECRETS, deadline), 1):
                evidence.secrets += [secret for item in page for secret in _values_of_secret(item)]
                if more and count >= _MOST_PAGES:
                    raise KubeError(f"The cluster has more than {_PAGE * _MOST_PAGES} Secrets.")
            evidence.knows_secrets = True

    def small() -> None:
        with evidence.trying(DNS, node):
            maps = (
                kube.request_once("GET", f"{SYSTEM}/configmaps/{name}", deadline)
                for name in ("coredns", "coredns-custom")
            )
            evidence.files[DNS] = {"items": [_without_managed_fields(found) for found in maps if found]}
        with evidence.trying(f"{API}readyz.txt", node):
            evidence.files[f"{API}readyz.txt"] = kube.send("GET", "/readyz?verbose", None, deadline)

    works: list[Callable[[], None]] = [secrets, *(partial(listed, path) for path in _LISTS), small]
    in_parallel(lambda thread: [work() for work in works[thread::_THREADS]], range(_THREADS))


def _pages(kube: Kube, query: str, deadline: Deadline) -> Iterator[tuple[list[Object], bool]]:
    """Yields each page of a list, and whether more follow."""
    token = ""
    while True:
        page = kube.request_once("GET", f"{query}limit={_PAGE}&continue={quote(token)}", deadline) or {}
        token = page.get("metadata", {}).get("continue", "")
        yield page.get("items") or [], bool(token)
        if not token:
            return


def _without_managed_fields(item: Object) -> Object:
    item["metadata"].pop("managedFields", None)
    return item


def _secrets_in_pod(item: Object) -> Iterator[str]:
    spec: dict[str, Any] = item.get("spec", {})
    return secrets_in_data([spec.get("initContainers"), spec.get("containers")])


def _values_of_secret(item: Object) -> Iterator[str]:
    for key, encoded in (item.get("data") or {}).items():
        # The rest of a bootstrap token's Secret says what it is for, and its id names the Secret.
        if item.get("type") != "bootstrap.kubernetes.io/token" or key == "token-secret":
            yield encoded
            yield from secrets_in_value(base64.b64decode(encoded).decode(errors="replace"))
