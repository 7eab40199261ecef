"""The snap's paths, ports and daemons, and the lock files that tell what kind of node it is."""

from __future__ import annotations

import re

from ...system.host import Host
from ..base import STATE

NAME = "microk8s"
COMMAND = "/snap/bin/microk8s"
SNAP = "/snap/microk8s/current"
DATA = "/var/snap/microk8s/current"
COMMON = "/var/snap/microk8s/common"
ARGS = f"{DATA}/args"
CERTS = f"{DATA}/certs"
LOCKS = f"{DATA}/var/lock"
DB = f"{DATA}/var/kubernetes/backend"
ADMIN_KUBECONFIG = f"{DATA}/credentials/client.config"
KUBELET_KUBECONFIG = f"{DATA}/credentials/kubelet.config"
OURS = f"{STATE}/microk8s"

API_PORT = 16443
AGENT_PORT = 25000
DQLITE_PORT = 19001
POD_RANGE = "10.1.0.0/16"
SERVICE_RANGE = "10.152.183.0/24"
DOMAIN = "cluster.local"

KUBELITE = "kubelite"
CONTAINERD = "containerd"
AGENT = "cluster-agent"
DQLITE = "k8s-dqlite"
KICKER = "apiserver-kicker"
PROXY = "apiserver-proxy"


def unit_name(daemon: str) -> str:
    return f"snap.microk8s.daemon-{daemon}.service"


def manifest(host: Host, key: str) -> str:
    """Returns a value from the installed snap's snap.yaml, or ""."""
    found = re.search(rf"""(?m)^{key}: *["']?([^\s"']+)""", host.read(f"{SNAP}/meta/snap.yaml") or "")
    return found[1] if found else ""


def locked(host: Host, name: str) -> bool:
    return host.has(f"{LOCKS}/{name}")


def is_worker(host: Host) -> bool:
    """Returns whether the node has joined as a worker.

    Ask this first, since a worker still has the datastore and the CA from the time when it was on its own.
    """
    return locked(host, "clustered.lock")


def is_joining(host: Host) -> bool:
    return locked(host, "join-in-progress")


def has_joined(host: Host) -> bool:
    return locked(host, "no-cert-reissue") and not is_joining(host)


def has_run(host: Host) -> bool:
    """Returns whether the node has ever worked, alone or with others."""
    return has_joined(host) or locked(host, "cni-loaded")


def daemons(host: Host) -> tuple[str, ...]:
    """Returns the daemons that must run on this node. The snap's others end at once, which is healthy."""
    return (CONTAINERD, AGENT, *((PROXY,) if is_worker(host) else (DQLITE, KICKER)), KUBELITE)
