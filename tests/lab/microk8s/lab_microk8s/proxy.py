"""The daemon apiserver-proxy: a worker's way to the control planes."""

from __future__ import annotations

import re
import signal
import socket
import time

import yaml
from stand_in.runtime import FatalError, RetryError, log

from . import api
from .layout import PROVIDER, flag, read, update
from .relay import Relay


def save(addresses):
    router = {"rule": "HostSNI(`*`)", "service": "kube-apiserver", "tls": {"passthrough": True}}
    service = {"loadBalancer": {"servers": [{"address": address} for address in addresses]}}
    update(
        PROVIDER, yaml.safe_dump({"tcp": {"routers": {"Router-1": router}, "services": {"kube-apiserver": service}}})
    )


def targets():
    try:
        servers = yaml.safe_load(read(PROVIDER))["tcp"]["services"]["kube-apiserver"]["loadBalancer"]["servers"]
        found = [(ip, int(port)) for ip, _, port in (server["address"].rpartition(":") for server in servers)]
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        found = []
    if not found:
        raise FatalError("failed to load configuration: empty list of control plane endpoints")
    return found


def refresh():
    endpoints = api.client("kubelet").call("GET", "/api/v1/namespaces/default/endpoints/kubernetes")
    subsets = endpoints.get("subsets", [])
    found = [f"{entry['ip']}:{subset['ports'][0]['port']}" for subset in subsets for entry in subset["addresses"]]
    if found:
        save(sorted(found))


def main():
    targets()
    Relay(socket.create_server(("", 16443)), targets)
    parts = re.findall(r"(\d+)([hms])", flag("apiserver-proxy", "--refresh-interval", "30s"))
    interval = sum(int(number) * {"h": 3600, "m": 60, "s": 1}[unit] for number, unit in parts)
    while interval:
        time.sleep(interval)
        try:
            refresh()
        except RetryError as error:
            log("warning", f"Failed to retrieve the control plane endpoints: {error}")
    signal.pause()
