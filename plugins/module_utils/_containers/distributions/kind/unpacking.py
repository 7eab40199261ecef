"""Unpacking a node's pod images while it waits for something else. The kubelet would do it as each pod starts."""

from __future__ import annotations

from collections.abc import Sequence

from ...._core.deadline import Deadline, attempt, in_background
from ...engine.machine import Machine

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")
AGENTS = ("kube-proxy", "kindnetd")
DNS = ("coredns",)
# Has ctr see what the kubelet sees.
CTR_SETTINGS = """
snapshotter=$(sed -n 's/^ *snapshotter *= *.\\([a-z-]\\{1,\\}\\).*/\\1/p' /etc/containerd/config.toml | head -n 1)
export CONTAINERD_SNAPSHOTTER=${snapshotter:-overlayfs} CONTAINERD_NAMESPACE=k8s.io
"""
# Two that unpack the same image would both do all the work. So they share a lock, and note what is done.
_UNPACK = f"""{CTR_SETTINGS}
done=/run/evenkeel-unpacked
exec 9>>$done; flock 9
left=$(printf '%s\\n' "$@" | grep -vxFf $done) || exit 0
ctr images list | awk -v names="/($(echo $left | tr ' ' '|')):" '$1 ~ names {{ print $3 }}' | sort -u |
  xargs -rn 1 -P 2 ctr snapshots unpack
echo "$left" >&9
"""


def unpack(machine: Machine, names: Sequence[str], deadline: Deadline) -> None:
    """Unpacks the images with these names. A failure is ignored, since the kubelet then does it."""
    attempt(lambda: machine.run(["sh", "-ec", _UNPACK, "sh", *names], deadline, own_exec=True))


def snapshotter(machine: Machine, deadline: Deadline) -> str:
    return machine.shell(f'{CTR_SETTINGS}echo "$CONTAINERD_SNAPSHOTTER"', deadline).text.strip()


def begin(machine: Machine, names: Sequence[str], deadline: Deadline) -> None:
    """Starts `unpack` in the background."""
    in_background(lambda: unpack(machine, names, deadline))
