"""Runs `k3s server --cluster-reset`, which makes a stopped server the only member of its etcd."""

from __future__ import annotations

from collections.abc import Sequence

from ....._core.deadline import Deadline
from ....._k3s.restore import RESET_DONE, RESET_FLAGS, reset_failure
from ....system.host import Host
from . import installed

_NOT_FOR_A_RESET = ("server", "token", "cluster-reset", "cluster-reset-restore-path")


def cluster_reset(
    host: Host, launch: installed.LaunchConfig, token: str, flags: Sequence[str], deadline: Deadline
) -> None:
    """Runs the reset with these flags and the unit's settings, except a server to join, which k3s would refuse."""
    own = [f"--{key}={value}" for key, value in launch.flags if key not in _NOT_FOR_A_RESET]
    argv = [launch.layout.binary, "server", *own, *RESET_FLAGS, "--server=", *flags]
    env = {name: value for name, value in launch.env.items() if name.isidentifier()}
    env.update(K3S_URL="", K3S_TOKEN=token)
    done = host.run(argv, deadline, check=False, env=env)
    log = f"{done.text}\n{done.stderr}"
    if done.status or RESET_DONE not in log or not installed.has_etcd(host, launch.layout):
        raise reset_failure(log, token)
