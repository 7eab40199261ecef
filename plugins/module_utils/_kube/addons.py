"""The objects that make up CoreDNS, kube-proxy and a network plugin, and which of them have been deleted."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .._core.deadline import Deadline
from .api import SYSTEM, SYSTEM_APPS, Kube, Object, system_path
from .dns import saved_records
from .dns.layout import APPS, dns_service
from .network_agents import without_replacement

DNS = "CoreDNS"
# Is listed among CoreDNS's deleted objects when the ConfigMap that held the records is gone.
HOST_RECORDS = "host records"
_SAVED_RECORDS = f"ConfigMap/{saved_records.NAME}"
_CUSTOM_MAP = "ConfigMap/coredns-custom"


@dataclass(frozen=True)
class Addon:
    """An add-on in kube-system. Each of its objects is given as KIND/NAME."""

    name: str
    workload: str
    # The ConfigMaps that its pods mount, and its Service.
    parts: tuple[str, ...]
    # Its ServiceAccount, and then its roles and their bindings.
    access: tuple[str, ...]
    # False for a cluster whose settings we do not know. If no object is left, it may never have had the add-on.
    known_installed: bool = True

    @property
    def objects(self) -> tuple[str, ...]:
        """All of them, in the order in which to create them."""
        return (*self.parts, *self.access, self.workload)


COREDNS = Addon(
    DNS,
    "Deployment/coredns",
    ("Service/kube-dns", "ConfigMap/coredns"),
    ("ServiceAccount/coredns", "ClusterRole/system:coredns", "ClusterRoleBinding/system:coredns"),
)
KUBE_PROXY_ADDON = Addon(
    "kube-proxy",
    "DaemonSet/kube-proxy",
    ("ConfigMap/kube-proxy",),
    (
        "ServiceAccount/kube-proxy",
        "ClusterRoleBinding/kubeadm:node-proxier",
        "Role/kube-proxy",
        "RoleBinding/kube-proxy",
    ),
)
KINDNET = Addon(
    "kindnet", "DaemonSet/kindnet", (), ("ServiceAccount/kindnet", "ClusterRole/kindnet", "ClusterRoleBinding/kindnet")
)


def deleted_objects(kube: Kube, addons: Sequence[Addon], deadline: Deadline) -> dict[str, tuple[str, ...]]:
    """Returns the objects that each add-on needs and lacks. One that the user has replaced with another needs none."""
    wanted = [reference for addon in addons for reference in addon.objects]
    if any(addon.name == DNS for addon in addons):
        wanted += [_SAVED_RECORDS, _CUSTOM_MAP]
    found = kube.system_objects(wanted, deadline) if wanted else {}
    live = {reference: item for reference, item in found.items() if "deletionTimestamp" not in item["metadata"]}

    def config_map(name: str) -> Object | None:
        reference = f"ConfigMap/{name}"
        return (
            live.get(reference) if reference in wanted else kube.request_once("GET", system_path(reference), deadline)
        )

    deleted = {}
    for addon in addons:
        lacking = [reference for reference in _needed(addon, live.get(addon.workload)) if reference not in live]
        if addon.name == DNS and saved_records.lost_records(live.get(_SAVED_RECORDS), config_map):
            lacking.append(HOST_RECORDS)
        installed = addon.known_installed or any(reference in found for reference in addon.objects)
        if lacking and installed and not _is_replaced(kube, addon, deadline):
            deleted[addon.name] = tuple(lacking)
    return deleted


def _needed(addon: Addon, workload: Object | None) -> list[str]:
    """Returns the add-on's objects, without those that the user has changed its workload not to use."""
    if workload is None:
        return list(addon.objects)
    spec = workload["spec"]["template"]["spec"]
    sources = [source for v in spec.get("volumes", ()) for source in v.get("projected", {}).get("sources") or (v,)]
    mounted = {f"ConfigMap/{source['configMap']['name']}" for source in sources if "configMap" in source}
    parts = [part for part in addon.parts if part in mounted or not part.startswith("ConfigMap/")]
    return [*parts, *(addon.access if f"ServiceAccount/{spec.get('serviceAccountName')}" in addon.access else ())]


def _is_replaced(kube: Kube, addon: Addon, deadline: Deadline) -> bool:
    if addon.name != DNS:
        return not without_replacement(kube, [addon.name], deadline)
    paths = [f"{SYSTEM}/services", f"{SYSTEM_APPS}/deployments", f"{SYSTEM_APPS}/daemonsets"]
    services, deployments, daemon_sets = (
        (listed or {}).get("items") or () for listed in kube.get_many(paths, deadline)
    )
    selector = (dns_service(services) or {}).get("spec", {}).get("selector")
    others = [item for item in deployments if not _is_own_dns(addon, item)]
    return any(_serves_dns(item, selector) for item in (*others, *daemon_sets))


def _is_own_dns(addon: Addon, deployment: Object) -> bool:
    """Returns whether a Deployment is the distribution's. CoreDNS's Helm chart may use the same name."""
    metadata = deployment["metadata"]
    by_helm = metadata.get("labels", {}).get("app.kubernetes.io/managed-by") == "Helm"
    return f"Deployment/{metadata['name']}" == addon.workload and not by_helm


def _serves_dns(workload: Object, selector: Mapping[str, str] | None) -> bool:
    labels = workload["spec"]["template"]["metadata"].get("labels", {})
    return labels.get("k8s-app") in APPS or bool(selector and selector.items() <= labels.items())
