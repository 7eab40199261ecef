"""The daemon kubelite. It is one process upstream, so here too the end of any component is the end of all."""

from __future__ import annotations

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

from stand_in import network
from stand_in.runtime import RetryError, background, retry
from stand_in.web import follow_nodes

from . import api, host
from .layout import (
    CERTS,
    CNI_CONFIG,
    COMMON,
    PROGRAMS,
    arguments,
    flag,
    kubernetes,
    locked,
    node_name,
    set_flags,
    write,
)

SERVING = [f"--tls-cert-file={CERTS}/server.crt", f"--tls-private-key-file={CERTS}/server.key"]
# These come last, since kube-proxy would otherwise size the machine's connection table.
NO_CONNTRACK_TUNING = [
    "--conntrack-max-per-core=0",
    "--conntrack-tcp-timeout-close-wait=0s",
    "--conntrack-tcp-timeout-established=0s",
]


class PodNetwork(network.PodNetwork):
    """In Calico's place."""

    def __init__(self, cluster_range):
        self.options = SimpleNamespace(node_name=flag("kubelet", "--hostname-override", node_name()))
        self.own_ranges = None
        self.routes = {}
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        network.ensure_rule("nat", "POSTROUTING", "-s", cluster_range, "!", "-d", cluster_range, "-j", "MASQUERADE")
        for side in ("-s", "-d"):
            network.ensure_rule("filter", "FORWARD", side, cluster_range, "-j", "ACCEPT")

    def write_config(self, ranges):
        ipam = {"type": "host-local", "ranges": [[{"subnet": ranges[0]}]], "routes": [{"dst": "0.0.0.0/0"}]}
        plugins = [{"type": "ptp", "ipam": ipam}, {"type": "portmap", "capabilities": {"portMappings": True}}]
        write(CNI_CONFIG, json.dumps({"name": "k8s-pod-network", "cniVersion": "0.3.1", "plugins": plugins}))
        self.own_ranges = ranges


def supervise(program, title, before=(), after=()):
    def watch():
        command = [kubernetes(program), *before, *arguments(program), *after]
        status = subprocess.run(command, env={"GOGC": "200", **os.environ}, check=False).returncode
        stamp = time.strftime("%m%d %H:%M:%S.000000")
        os.write(2, f"F{stamp} {os.getpid():7} daemon.go:46] {title} exited exit status {status}\n".encode())
        os._exit(255)

    background(watch)


def import_images():
    held = host.ctr("images", "list", "--quiet")
    for archive in (PROGRAMS / "images").iterdir():
        if f"docker.io/lab/{archive.stem}:" not in held:
            host.ctr("images", "import", "--no-unpack", archive)
            # Nothing could pull it again if the kubelet collected it on a full disk.
            for image in host.ctr("images", "list", "--quiet", f"name~=lab/{archive.stem}").split():
                host.ctr("images", "label", image, "io.cri-containerd.pinned=pinned")
    for archive in (COMMON / "etc/sideload").glob("*.tar"):
        with contextlib.suppress(RetryError):
            host.ctr("images", "import", "--no-unpack", archive)
            archive.rename(f"{archive}.loaded")


def release_own_leases(client):
    """Their holder has ended, and waiting a minute for them to lapse would only slow the tests."""
    for name in ("kube-controller-manager", "kube-scheduler"):
        path = f"/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}"
        lease = client.find(path)
        if lease and lease["spec"].get("holderIdentity", "").lower().startswith(f"{node_name()}_"):
            client.amend(path, lease, {"spec": {"holderIdentity": ""}})


def start_controllers(pod_range):
    client = api.client()
    retry("Waiting for the API server", client.text, "/readyz")
    retry("Waiting for the API server", release_own_leases, client)
    ranges = ["--allocate-node-cidrs", f"--cluster-cidr={pod_range}"]
    supervise("kube-controller-manager", "Controller Manager", SERVING + ranges)
    supervise("kube-scheduler", "Scheduler", SERVING)


def main():
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    control_plane = not locked("clustered.lock")
    set_flags("kubelite", {"--start-control-plane": control_plane})
    pod_range = flag("kube-proxy", "--cluster-cidr", "10.1.0.0/16")
    if control_plane:
        supervise("kube-apiserver", "API Server")
    retry("Waiting for containerd", import_images)
    if control_plane:
        start_controllers(pod_range)
    supervise("kubelet", "Kubelet")
    supervise("kube-proxy", "Proxy", after=NO_CONNTRACK_TUNING)
    follow_nodes(api.client("proxy"), PodNetwork(pod_range).route_pods)
    while True:
        signal.pause()
