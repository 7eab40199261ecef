"""What k3s does on a machine with systemd, and has no occasion to do in a container."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import socket
from functools import cache
from pathlib import Path

from .runtime import HOME, ON_HOST, FatalError, RetryError, info, link, log, run, write

# Taken out of the environment, or etcd and the API server would each report for k3s.
NOTIFY_SOCKET = os.environ.pop("NOTIFY_SOCKET", "")
MODULES = ("overlay", "nf_conntrack", "br_netfilter", "iptable_nat", "iptable_filter")
SETTINGS = {
    "net/ipv4/conf/all/forwarding": 1,
    "net/ipv4/conf/default/forwarding": 1,
    "net/bridge/bridge-nf-call-iptables": 1,
}


def notify_ready():
    if NOTIFY_SOCKET:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"READY=1\n", NOTIFY_SOCKET.replace("@", "\0", NOTIFY_SOCKET.startswith("@")))


def unpack(options, version):
    """Put the bundled programs in the data folder and on PATH. Clean-up scripts know pods' shims by that path."""
    folder = options.data / "data" / hashlib.sha256(version.encode()).hexdigest()
    if not folder.exists():
        info(f"Preparing data dir {folder}")
        scratch = folder.with_name(f"{folder.name}-tmp")
        shutil.rmtree(scratch, ignore_errors=True)
        for program in (HOME / "bin").iterdir():
            link(scratch / "bin" / program.name, program)
        # A shim starts itself again under its resolved path.
        (scratch / "bin/containerd-shim-runc-v2").unlink()
        shutil.copy(HOME / "bin/containerd-shim-runc-v2", scratch / "bin")
        for name in (f"{family}{tool}" for family in ("iptables", "ip6tables") for tool in ("", "-save", "-restore")):
            link(scratch / "bin/aux" / name, "/usr/sbin/xtables-nft-multi")
        scratch.rename(folder)
    link(folder.with_name("current"), folder)
    os.environ["PATH"] = f"{folder}/bin:{os.environ.get('PATH', os.defpath)}:/usr/sbin:{folder}/bin/aux"


@cache
def kubernetes_version(release):
    """Return the nearest to the release that Kubernetes agrees to report: its own number, with any suffix."""
    if not ON_HOST:
        return release
    own = re.search(r"v\d+\.\d+\.\d+", run(HOME / "kubelet", "--version"))[0]
    return f"{own}+{release.partition('+')[2]}"


def kubelet(options):
    """Return a kubelet that reports the release. For another number than its own, that is a copy with it put in."""
    own, wanted = (text.partition("+")[0].encode() for text in (kubernetes_version(options.version), options.version))
    if own == wanted:
        return HOME / "kubelet"
    if len(own) != len(wanted):
        raise FatalError(f"the k3s stand-in cannot report {options.version}, which is not as long as {own.decode()}")
    copy = options.data / "data/current/kubelet"
    return copy if copy.exists() else write(copy, (HOME / "kubelet").read_bytes().replace(own, wanted), 0o755)


def prepare_kernel():
    for module in MODULES:
        if Path("/sys/module", module).exists():
            info(f"Module {module} was already loaded")
            continue
        try:
            run("modprobe", "--", module)
        except RetryError:
            log("warning", f"Failed to load kernel module {module} with modprobe")
    for name, value in SETTINGS.items():
        try:
            Path("/proc/sys", name).write_text(f"{value}\n")
        except OSError as error:
            log("error", f"Failed to set sysctl: {error}")


def run_client(name, arguments):
    """Become kubectl, crictl or ctr, with k3s's defaults."""
    if name == "crictl":
        raise FatalError("the k3s stand-in does not implement crictl")
    if name == "ctr":
        os.environ.setdefault("CONTAINERD_ADDRESS", "/run/k3s/containerd/containerd.sock")
        os.environ.setdefault("CONTAINERD_NAMESPACE", "k8s.io")
    elif not os.getenv("KUBECONFIG") and Path("/etc/rancher/k3s/k3s.yaml").exists():
        os.environ["KUBECONFIG"] = "/etc/rancher/k3s/k3s.yaml"
    os.execv(HOME / name, [name, *arguments])  # noqa: S606
