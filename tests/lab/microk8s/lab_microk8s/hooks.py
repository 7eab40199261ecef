"""What the snap does when it is installed and removed."""

from __future__ import annotations

import contextlib
import ipaddress
import secrets
import shutil
from pathlib import Path

from stand_in.runtime import RetryError, run

from . import certs, dqlite, host, launch, tokens
from .layout import ARGS, CERTS, COMMON, CREDENTIALS, DATA, DB, LOCKS, SNAP, flag, lock, read, set_flags, write

LAUNCH_FILES = (
    Path("/etc/microk8s.yaml"),
    Path("/root/snap/microk8s/common/.microk8s.yaml"),
    COMMON / ".microk8s.yaml",
    SNAP / "microk8s.default.yaml",
)


def make_folders():
    run("groupadd", "--force", "--system", "microk8s")
    defaults = SNAP / "default-args"
    nested = [ARGS / path.relative_to(defaults) for path in defaults.rglob("*") if path.is_dir()]
    for folder in (ARGS, *nested, ARGS / "traefik", ARGS / "cni-network", CERTS, CREDENTIALS, DB.parent, LOCKS):
        folder.mkdir(parents=True, exist_ok=True)
        shutil.chown(folder, group="microk8s")
        # Anyone may look for a lock file.
        folder.chmod(0o2775 if folder == LOCKS else 0o2770)
    for path in defaults.rglob("*"):
        if path.is_file():
            write(ARGS / path.relative_to(defaults), path.read_text())
    for folder in (COMMON / "run", DATA / "var/tmp"):
        folder.mkdir(parents=True, exist_ok=True)


def apply_ranges():
    pods, services = (flag("cni-env", f"IPv4_{kind}_CIDR") for kind in ("CLUSTER", "SERVICE"))
    if pods:
        set_flags("kube-proxy", {"--cluster-cidr": pods})
    if services:
        ipaddress.ip_network(services)
        set_flags("kube-apiserver", {"--service-cluster-ip-range": services})


def install():
    text = next(path for path in LAUNCH_FILES if path.exists()).read_text()
    documents = launch.parse(text)
    make_folders()
    (COMMON / "etc/sideload").mkdir(parents=True, exist_ok=True)
    for archive in COMMON.glob("sideload/*.tar"):
        shutil.copy(archive, COMMON / "etc/sideload")
    write(certs.TEMPLATE, read(SNAP / "certs/csr.conf.template"))
    write(COMMON / "addons/core/addons/dns/coredns.yaml", read(SNAP / "addons/dns.yaml"))
    write(tokens.TOKENS, "")
    write(tokens.CALLBACK, f"{secrets.token_hex(32)}\n")
    for document in documents:
        launch.write_files(document)
    apply_ranges()
    write(launch.QUEUE / "install.yaml", text)
    certs.create_all()
    dqlite.initialise()
    lock("installed.lock", "ha-cluster", "lite.lock", "no-etcd", "no-flanneld", "no-apiserver-proxy")
    host.load_conntrack()


def remove():
    """End the pods and release their mounts. The node stays a member of its cluster."""
    host.service("stop", *(daemon for daemon in host.DAEMONS if daemon != "containerd"))
    host.kill_containers()
    # The shims outlive containerd.
    with contextlib.suppress(RetryError):
        host.service("kill --signal=KILL", "containerd")
    host.service("stop", "containerd")
    points = [line.split()[1] for line in Path("/proc/self/mounts").read_text().splitlines()]
    for point in reversed(points):
        if point.startswith((f"{COMMON}/", "/run/netns/cni-")):
            with contextlib.suppress(RetryError):
                run("umount", "--lazy", point)
    for folder in ("/var/lib/cni/networks/k8s-pod-network", "/run/containerd/runc/k8s.io"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.rmtree(f"/etc/systemd/system/{host.unit('kubelite')}.d", ignore_errors=True)
