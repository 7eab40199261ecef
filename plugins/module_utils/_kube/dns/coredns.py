"""Changing CoreDNS's configuration in a live cluster."""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable
from dataclasses import replace
from urllib.parse import quote

from ..._core.deadline import Deadline, NotYetError, in_parallel
from ..._core.errors import refusal
from ..api import SYSTEM, SYSTEM_APPS, ApiError, Kube, Object
from ..nodes import is_ready
from . import saved_records
from .layout import APPS, Layout, dns_service, layout_of
from .matching import Records
from .records import DnsConfig

PODS = f"{SYSTEM}/pods"
CONFIG_MAPS = f"{SYSTEM}/configmaps"


class CoreDns:
    """The ConfigMaps, the pods and the Service of a cluster's CoreDNS."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self._services: list[Object] | None = None
        self._layout: Layout | None = None

    def service(self, deadline: Deadline) -> Object | None:
        if self._services is None:
            self._services = self.kube.items(f"{SYSTEM}/services", deadline)
        return dns_service(self._services)

    def pods(self, deadline: Deadline) -> list[Object]:
        """Returns the Service's pods that are meant to run, the newest first."""
        pods = self.kube.items(f"{PODS}?labelSelector={self._selector(deadline)}", deadline)
        live = [pod for pod in pods if pod["spec"].get("nodeName") and "deletionTimestamp" not in pod["metadata"]]
        return sorted(live, key=lambda pod: pod["metadata"].get("creationTimestamp", ""), reverse=True)

    def layout(self, deadline: Deadline) -> Layout:
        if self._layout is None:
            models = self.pods(deadline) or self._pod_templates(deadline)
            self._layout = layout_of(self.service(deadline), models[0]["spec"]) if models else Layout()
        return self._layout

    def read(self, deadline: Deadline) -> DnsConfig:
        main, custom, _copy = self._maps(deadline)
        return _config(main, custom, self.layout(deadline))

    def read_with_copy(self, deadline: Deadline) -> tuple[DnsConfig, Records, bool]:
        """Returns the configuration, the lost records, and whether the second copy of the records is up to date.

        The lost records are those whose ConfigMap has been deleted. Any `edit` puts them back.
        """
        main, custom, copy = self._maps(deadline)
        config = _config(main, custom, self.layout(deadline))
        is_current = _copy_data(config, main, custom) == ((copy or {}).get("data") or {})
        return config, self._lost(copy, deadline, main, custom), is_current

    def has_saved_records(self, deadline: Deadline) -> bool:
        return self._map(saved_records.NAME, deadline) is not None

    def save_records(self, deadline: Deadline) -> None:
        """Brings the second copy of the records up to date."""

        def save() -> None:
            main, custom, copy = self._maps(deadline)
            data = _copy_data(_config(main, custom, self.layout(deadline)), main, custom)
            if data == ((copy or {}).get("data") or {}):
                return
            path = f"{CONFIG_MAPS}/{saved_records.NAME}"
            if copy:
                self.kube.request_once("PUT", path, deadline, {**copy, "data": data})
            # Unlike `_maps`, this fails for a user who may not read the copy, and so could not keep it up to date.
            elif self.kube.request_once("GET", path, deadline) is None:
                new = {"metadata": {"name": saved_records.NAME}, "data": data}
                self.kube.request_once("POST", CONFIG_MAPS, deadline, new)
            # Another run may have changed the records since they were read.
            raise NotYetError("the records keep changing")

        try:
            deadline.poll(save, "the API to take the copy of the records", 0.05)
        except ApiError as error:
            # A user who may only edit CoreDNS's own ConfigMaps does without the copy.
            if error.reason != "Forbidden":
                raise

    def edit(self, change: Callable[[DnsConfig], DnsConfig], deadline: Deadline) -> tuple[DnsConfig, DnsConfig]:
        """Changes the configuration, and returns it as it was before and as it is after.

        It starts over if somebody else wrote meanwhile, so that neither change is lost.
        """

        layout = self.layout(deadline)

        def edit() -> tuple[DnsConfig, DnsConfig, bool]:
            main, custom, copy = self._maps(deadline)
            before, lost = _config(main, custom, layout), self._lost(copy, deadline, main, custom)
            after = change(before.with_records({**lost, **before.records}) if lost else before)
            if after.custom != before.custom:
                new = {**(custom or {"metadata": {"name": layout.custom_map}}), "data": dict(after.custom)}
                if custom:
                    self.kube.request_once("PUT", f"{CONFIG_MAPS}/{layout.custom_map}", deadline, new)
                elif self.kube.request_once("POST", CONFIG_MAPS, deadline, new) is None:
                    raise NotYetError(f"{layout.custom_map} has just been created")
            if after.corefile != before.corefile:
                data = {**main["data"], layout.key: after.corefile}
                self.kube.request_once("PUT", f"{CONFIG_MAPS}/{layout.config_map}", deadline, {**main, "data": data})
            return before, after, bool(copy or after.records)

        before, after, has_records = deadline.poll(edit, "the API to take CoreDNS's configuration", 0.1)
        if has_records:
            self.save_records(deadline)
        return before, after

    def refresh_files(self, deadline: Deadline) -> None:
        """Annotates the pods, so that kubelets refresh their ConfigMap files now and not within a minute."""
        in_parallel(lambda pod: self.kube.update(_path(pod), mark_refreshed, deadline), self.pods(deadline))

    def reload_every(self, interval: str, deadline: Deadline) -> None:
        """Gives the Corefile's `reload` this interval, unless it has one."""

        def with_interval(config: DnsConfig) -> DnsConfig:
            return replace(config, corefile=with_reload_interval(config.corefile, interval))

        self.edit(with_interval, deadline)

    def delete_pods(self, deadline: Deadline) -> None:
        """Deletes all pods at once, which is safe only in a cluster that nothing uses yet."""
        for pod in self.pods(deadline):
            self.kube.delete(f"{_path(pod)}?gracePeriodSeconds=0", deadline)

    def replace_pods(self, deadline: Deadline) -> None:
        """Replaces the pods one at a time, for a CoreDNS that does not reload by itself."""
        pods = self.pods(deadline)

        def replaced() -> None:
            if len([pod for pod in self.pods(deadline) if is_ready(pod)]) < len(list(filter(is_ready, pods))):
                raise NotYetError("its successor is not ready")

        for pod in pods:
            self.kube.delete(_path(pod), deadline)
            deadline.poll(replaced, f"CoreDNS to replace {pod['metadata']['name']}")

    def _lost(self, copy: Object | None, deadline: Deadline, *read: Object | None) -> Records:
        known = {item["metadata"]["name"]: item for item in read if item}
        return saved_records.lost_records(copy, lambda name: known.get(name) or self._map(name, deadline))

    def _map(self, name: str | None, deadline: Deadline) -> Object | None:
        try:
            return self.kube.get(f"{CONFIG_MAPS}/{name}", deadline) if name else None
        except ApiError as error:
            if error.reason == "Forbidden" and name == saved_records.NAME:
                return None
            raise

    def _maps(self, deadline: Deadline) -> tuple[Object, Object | None, Object | None]:
        """Returns the Corefile's ConfigMap, the custom one, and the copy of the records."""
        layout = self.layout(deadline)
        names = (layout.config_map, layout.custom_map, saved_records.NAME)
        main, custom, copy = in_parallel(lambda name: self._map(name, deadline), names)
        if main is None or layout.key not in main.get("data", {}):
            message = f"The cluster has no {layout.key} in the ConfigMap kube-system/{layout.config_map}."
            raise refusal("no_coredns", message, "Is its DNS CoreDNS?")
        return main, custom, copy

    def _labels(self, deadline: Deadline) -> dict[str, str]:
        service = self.service(deadline)
        return service["spec"].get("selector", {}) if service else {}

    def _selector(self, deadline: Deadline) -> str:
        selector = ",".join(f"{key}={value}" for key, value in self._labels(deadline).items())
        return quote(selector or f"k8s-app in ({','.join(APPS)})", safe="(),")

    def _pod_templates(self, deadline: Deadline) -> list[Object]:
        """Returns what the Service's pods will look like, for a cluster that has none yet."""
        labels = self._labels(deadline).items()
        templates = [item["spec"]["template"] for item in self.kube.items(f"{SYSTEM_APPS}/deployments", deadline)]
        return [template for template in templates if labels and labels <= template["metadata"]["labels"].items()]


def mark_refreshed(pod: Object) -> None:
    """Gives a pod, or a pod template, an annotation that is new each time."""
    pod["metadata"].setdefault("annotations", {})["evenkeel.kube/refreshed"] = secrets.token_hex(4)


def with_reload_interval(corefile: str, interval: str) -> str:
    return re.sub(r"(?m)^( *reload)$", rf"\1 {interval}", corefile)


def _config(main: Object, custom: Object | None, layout: Layout) -> DnsConfig:
    # k3s marks what it applies from its manifests, and applies them again at each start.
    rewritten = "objectset.rio.cattle.io/hash" in main["metadata"].get("labels", {}) or "NodeHosts" in main["data"]
    return DnsConfig(main["data"][layout.key], (custom or {}).get("data") or {}, rewritten, layout)


def _copy_data(config: DnsConfig, main: Object, custom: Object | None) -> dict[str, str]:
    """Returns the data that the second copy of the records must have."""
    held = [(main, replace(config, custom={}).records), (custom or {}, replace(config, corefile="").records)]
    return saved_records.as_data(held)


def _path(pod: Object) -> str:
    return f"{PODS}/{pod['metadata']['name']}"
