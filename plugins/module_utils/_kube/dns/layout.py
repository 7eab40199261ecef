"""Where a cluster's CoreDNS listens and which ConfigMaps it reads, going by its Service and its pod spec."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

from ..._core.errors import refusal
from ..api import Object
from .corefile import DNS_PORT, Ports

APPS = ("kube-dns", "coredns")


@dataclass(frozen=True)
class Layout:
    """Which ConfigMaps CoreDNS reads and its ports. The defaults are those of kubeadm, k3s and MicroK8s."""

    config_map: str = "coredns"
    key: str = "Corefile"
    # The ConfigMap in a folder named `custom`; None if the pods mount none.
    custom_map: str | None = "coredns-custom"
    # Whether the kubelet refreshes the Corefile in running pods. It never does if that is mounted by subPath.
    refreshed: bool = True
    ports: Ports = Ports()  # noqa: RUF009 - a tuple cannot change


def dns_service(services: Iterable[Object]) -> Object | None:
    """Returns the Service that pods ask, from those of kube-system."""
    found = [
        service
        for service in services
        if service["metadata"]["name"] == "kube-dns" or service["metadata"].get("labels", {}).get("k8s-app") in APPS
        if service_port(service, "UDP") and service["spec"].get("clusterIP") != "None"
    ]
    return min(found, key=lambda service: service["metadata"]["name"] != "kube-dns", default=None)


def service_port(service: Object, protocol: str) -> Object | None:
    ports = service["spec"].get("ports", ())
    return next((port for port in ports if (port["port"], port["protocol"]) == (DNS_PORT, protocol)), None)


def coredns_container(spec: Object) -> Object:
    containers: list[Object] = spec["containers"]
    return next((container for container in containers if _flag(container, "conf")), containers[0])


def layout_of(service: Object | None, spec: Object) -> Layout:
    """Returns the layout that the DNS Service and the spec of a CoreDNS pod show."""
    container = coredns_container(spec)
    corefile = PurePosixPath("/", container.get("workingDir", ""), _flag(container, "conf") or "Corefile")
    default = _flag(container, "dns.port") or _flag(container, "p")
    ports = Ports(_target_port(service, spec), int(default) if default.isdigit() else DNS_PORT)
    mounts = list(_config_maps(spec, container))
    whole = [(mount, source) for mount, source in mounts if not source.get("items") and not mount.get("subPath")]
    custom = next((s["name"] for mount, s in whole if PurePosixPath(mount["mountPath"]).name == "custom"), None)
    layout = Layout(custom_map=custom, ports=ports)
    for mount, source in mounts:
        if corefile.is_relative_to(mount["mountPath"]):
            path = PurePosixPath(mount.get("subPath", ""), corefile.relative_to(mount["mountPath"]))
            keys = {PurePosixPath(item["path"]): item["key"] for item in source.get("items") or ()}
            if key := keys.get(path) if keys else str(path):
                return replace(layout, config_map=source["name"], key=key, refreshed=not mount.get("subPath"))
    raise refusal("no_coredns", f"The cluster's DNS pods mount no ConfigMap at {corefile}.", "Is its DNS CoreDNS?")


def _flag(container: Object, name: str) -> str:
    line = " ".join((*container.get("command", ()), *container.get("args", ())))
    found = re.search(rf"(?:^| )--?{re.escape(name)}[= ](\S+)", line)
    return found[1] if found else ""


def _target_port(service: Object | None, spec: Object) -> int:
    target = ((service and service_port(service, "UDP")) or {}).get("targetPort", DNS_PORT)
    if isinstance(target, int):
        return target
    for container in spec["containers"]:
        for port in container.get("ports", ()):
            if port.get("name") == target:
                return int(port["containerPort"])
    message = f"The DNS Service sends queries to the port {target}, which CoreDNS's pods do not have."
    raise refusal("dns_down", message, "Correct the Service's targetPort.")


def _config_maps(spec: Object, container: Object) -> Iterator[tuple[Object, Object]]:
    """Yields each mount with each ConfigMap in its volume. Inner mounts come first, since they hide outer ones."""
    volumes = {volume["name"]: volume for volume in spec.get("volumes", ())}
    for mount in sorted(container.get("volumeMounts", ()), key=lambda mount: -len(mount["mountPath"])):
        volume = volumes[mount["name"]]
        for source in volume.get("projected", {}).get("sources") or (volume,):
            if "configMap" in source:
                yield mount, source["configMap"]
