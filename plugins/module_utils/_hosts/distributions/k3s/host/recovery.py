"""Rebuilds k3s's etcd from this server's member."""

from __future__ import annotations

import http.client
import shutil
from contextlib import closing

from ....._core.deadline import Deadline
from ....._kube.etcd.client import SNAPSHOT_AT_ONCE, committed_entries
from ....system.host import Host
from ...replaced_data import new_folder
from . import installed
from .cluster_reset import cluster_reset

_METRICS, _METRICS_SECONDS = "127.0.0.1:2381", 5


class K3sRecovery:
    def __init__(self, host: Host, launch: installed.LaunchConfig, deadline: Deadline) -> None:
        self._host, self._launch, self._deadline = host, launch, deadline

    def log_position(self) -> tuple[int, ...]:
        """Returns how many entries the member knows to be committed, since a rebuild drops the others."""
        try:
            with closing(http.client.HTTPConnection(_METRICS, timeout=_METRICS_SECONDS)) as connection:
                connection.request("GET", "/metrics")
                committed = committed_entries(connection.getresponse().read().decode())
        except (OSError, http.client.HTTPException):
            return ()
        # It is zero until the member has read its log.
        return (committed,) if committed else ()

    def rebuild(self) -> None:
        host, layout = self._host, self._launch.layout
        shutil.copytree(host.path(f"{layout.paths.database}/etcd"), new_folder(host.path(layout.data)) / "etcd")
        # k3s refuses a reset while the flag of the last one is there.
        host.remove(f"{layout.paths.database}/reset-flag")
        token = installed.server_token(host, self._launch)
        cluster_reset(host, self._launch, token, [f"--etcd-arg={SNAPSHOT_AT_ONCE}"], self._deadline)
