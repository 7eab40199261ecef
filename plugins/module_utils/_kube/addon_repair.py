"""Creating the deleted objects of an add-on again, from the distribution's manifest. No object is overwritten."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from .._core.deadline import Deadline, NotYetError
from .._core.errors import refusal
from .addons import DNS, HOST_RECORDS, Addon, deleted_objects
from .api import ApiError, Kube, Object, RetryableApiError, system_path
from .dns.coredns import CoreDns, mark_refreshed
from .nodes import NODES
from .rollouts import await_rollouts

# After this, the wait for the cluster takes over, which can say what is wrong.
_ROLLOUT_SECONDS = 30
_NODE_HOSTS = "NodeHosts"
_BY_HAND = "Put it back by hand or, if something else does its work, add this code to ignore_problems."


def restore(
    kube: Kube,
    addon: Addon,
    manifest: Iterable[Object],
    deadline: Deadline,
    add_host_records: Callable[[], object] = lambda: None,
) -> None:
    """Creates the objects that the add-on lacks, and gives CoreDNS its host records back.

    `add_host_records` is called for a new Corefile if the cluster is too old to have a copy of its records.
    """
    lacking = deadline.poll(lambda: deleted_objects(kube, [addon], deadline), "the API").get(addon.name, ())
    objects = {f"{item['kind']}/{item['metadata']['name']}": item for item in manifest}
    if unknown := [reference for reference in lacking if reference not in (*objects, HOST_RECORDS)]:
        message = f"{addon.name} lacks {', '.join(unknown)}, and the node has no manifest to create that from."
        raise refusal("component_missing", message, _BY_HAND)
    for reference in lacking:
        if reference not in (addon.workload, HOST_RECORDS):
            _create(kube, reference, _completed(kube, objects[reference], deadline), deadline)
    if HOST_RECORDS in lacking:
        CoreDns(kube).edit(lambda config: config, deadline)
    elif addon.name == DNS and "ConfigMap/coredns" in lacking and not CoreDns(kube).has_saved_records(deadline):
        add_host_records()
    if addon.workload in lacking:
        _create(kube, addon.workload, objects[addon.workload], deadline)
    elif any(not reference.startswith("Service/") for reference in lacking):
        _replace_pods(kube, addon, deadline)


def _create(kube: Kube, reference: str, item: Object, deadline: Deadline) -> None:
    path = system_path(reference)

    def create() -> None:
        if "deletionTimestamp" in (kube.request_once("GET", path, deadline) or {}).get("metadata", {}):
            raise NotYetError("a finalizer holds the deleted one")
        try:
            kube.request_once("POST", path.rpartition("/")[0], deadline, item)
        except RetryableApiError:
            raise
        except ApiError as error:
            raise refusal("component_missing", f"The API refuses the new {reference}: {error}", _BY_HAND) from error

    deadline.poll(create, f"the API to take {reference}")


def _completed(kube: Kube, item: Object, deadline: Deadline) -> Object:
    """Adds the Nodes' addresses to k3s's Corefile. Pods cannot start without them, and k3s adds them only later."""
    data = item.get("data") or {}
    if _NODE_HOSTS not in data.get("Corefile", ""):
        return item
    lines = [
        f"{entry['address']} {node['metadata']['name']}\n"
        for node in kube.items(NODES, deadline)
        for entry in node["status"].get("addresses", ())
        if entry["type"] == "InternalIP"
    ]
    return {**item, "data": {_NODE_HOSTS: "".join(lines), **data}}


def _replace_pods(kube: Kube, addon: Addon, deadline: Deadline) -> None:
    """Does a rolling restart. The pods' tokens ended with their ServiceAccount, and a crashed pod may wait minutes."""
    path = system_path(addon.workload)
    kube.update(path, lambda workload: mark_refreshed(workload["spec"]["template"]), deadline)
    await_rollouts(kube, ["/".join(path.split("/")[-2:])], deadline.within(_ROLLOUT_SECONDS))
