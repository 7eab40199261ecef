"""The host's units, addresses and containers."""

from __future__ import annotations

import contextlib
import json
import subprocess
from pathlib import Path

from stand_in.runtime import RetryError, run

from .layout import COMMON, PROGRAMS

DAEMONS = (
    "apiserver-kicker",
    "apiserver-proxy",
    "cluster-agent",
    "containerd",
    "etcd",
    "flanneld",
    "k8s-dqlite",
    "kubelite",
)
CTR = (PROGRAMS / "ctr", f"--address={COMMON}/run/containerd.sock", "--namespace=k8s.io")


def unit(daemon):
    return f"snap.microk8s.daemon-{daemon}.service"


def service(action, *daemons):
    run("systemctl", *action.split(), *map(unit, daemons))


def is_active(daemon):
    return subprocess.run(["systemctl", "is-active", "--quiet", unit(daemon)], check=False).returncode == 0


def load_conntrack():
    """What the first firewall rule does on a real host. In a container, modprobe only keeps a list."""
    if not Path("/sys/module/nf_conntrack").exists():
        run("modprobe", "nf_conntrack")


def addresses():
    """As `hostname -I`, less the pod network's."""
    links = json.loads(run("ip", "-json", "-4", "address", "show", "scope", "global"))
    own = [link for link in links if not link.get("ifname", "veth").startswith(("veth", "lo"))]
    return [entry["local"] for link in own for entry in link["addr_info"] if "local" in entry]


def default_address():
    """The address on the default route's interface, or None."""
    for route in json.loads(run("ip", "-json", "-4", "route", "show", "default")):
        for link in json.loads(run("ip", "-json", "-4", "address", "show", "dev", route["dev"])):
            return link["addr_info"][0]["local"]
    return None


def ctr(*arguments):
    return run(*CTR, "--connect-timeout=1s", *arguments)


def kill_containers():
    with contextlib.suppress(RetryError):
        for task in ctr("tasks", "list", "--quiet").split():
            with contextlib.suppress(RetryError):
                ctr("tasks", "kill", "--all", "--signal=KILL", task)


def unplug_pods():
    for link in json.loads(run("ip", "-json", "link", "show")):
        if link["ifname"].startswith("veth"):
            with contextlib.suppress(RetryError):
                run("ip", "link", "delete", link["ifname"])
