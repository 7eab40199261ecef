"""Turns a snapshot that k3s took by itself into an archive on the controller, which is then restored like any other."""

from __future__ import annotations

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...module_utils._archives import snapshot_archive
from ...module_utils._archives.archive_path import free_space
from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import RefusalError, refusal
from ...module_utils._core.times import format_time
from ...module_utils._hosts.agent.messages import Learned
from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.model.step import Step
from ...module_utils._hosts.plan.backup_steps import FetchSnapshot
from ...module_utils._hosts.plan.fleet_plan import step_for
from ...module_utils._k3s import snapshots
from ...module_utils._k3s.restore import TOKEN_FILE
from ...module_utils._kube.etcd.snapshot import ETCD_FILE
from ...module_utils._model.actions import Action
from ...module_utils._model.snapshots import Origin
from .cluster_inventory import ClusterInventory
from .dispatch import Dispatch

_MOST_LISTED = 5


def download_path(dispatch: Dispatch, host: str) -> Path:
    """Returns where the controller keeps the snapshot that this host has sent."""
    return dispatch.path(f"snapshot from {host}")


class K3sSnapshot:
    """The snapshot that `evenkeel_snapshot` names, if that is one of k3s's own."""

    def __init__(self, cluster: ClusterInventory, fleet: Fleet, dispatch: Dispatch) -> None:
        self._cluster, self._fleet, self._dispatch = cluster, fleet, dispatch
        self._file = Path(cluster.options.snapshot)
        # A file on the controller counts before one of that name on a server.
        self._name = "" if self._file.is_file() else cluster.options.snapshot_name
        self._servers = [host for host in fleet.control_planes if host.installation]

    @property
    def is_named(self) -> bool:
        if self._cluster.distribution != "k3s" or self._cluster.options.operation != "restore":
            return False
        try:
            return bool(self._name) or snapshots.is_snapshot(self._file)
        except OSError:
            # Reading it as an archive gives the reason.
            return False

    @property
    def shown(self) -> str:
        """The name or the path by which a later run finds it again."""
        return self._name or str(self._file)

    def fetching(self) -> list[Step]:
        """Returns the wave that asks the servers for their tokens and, unless it is a file here, for the snapshot."""
        return [step_for(host, FetchSnapshot(self._name), critical=True) for host in self._servers]

    def archive(self) -> str:
        """Returns the path of an archive with the snapshot and its token. The first call of a run makes it."""
        path, folder = self._dispatch.path("archive"), self._dispatch.path("content")
        if path.exists():
            return str(path)
        deadline, (source, modified) = Deadline(self._cluster.options.timeout), self._source()
        folder.mkdir(mode=0o700)
        try:
            free = free_space(path)
            contents = snapshots.unpack(source, folder / ETCD_FILE, self.shown, free, deadline)
            password = contents.password_among(self._tokens())
            if not password:
                raise self._lacking_token()
            (folder / TOKEN_FILE).write_text(f"{password}\n")
            fixed = {**contents.fixed, "token": snapshots.digest(password)}
            origin = Origin(self._cluster.name, "k3s", "host", contents.version, "etcd", fixed)
            created = format_time(snapshots.taken_at(self.shown, modified))
            snapshot_archive.write(path, origin, folder, deadline, volumes=None, created=created)
        finally:
            shutil.rmtree(folder)
        return str(path)

    def _answers(self) -> dict[str, Learned]:
        return {host.host: self._dispatch.learned(Action.FETCH_SNAPSHOT, host.name) for host in self._servers}

    def _source(self) -> tuple[Path, float]:
        """Returns the snapshot's file on the controller, and when the original was last modified."""
        if not self._name:
            return self._file, self._file.stat().st_mtime
        for host, answer in self._answers().items():
            if answer.sent_snapshot:
                return download_path(self._dispatch, host), answer.own_snapshots[answer.sent_snapshot]
        raise self._not_found()

    def _given_tokens(self) -> list[str]:
        return [host.spec.source["token"] for host in self._fleet.hosts if host.spec and host.spec.source.get("token")]

    def _tokens(self) -> Iterator[str]:
        yield from self._given_tokens()
        yield from (token for answer in self._answers().values() for token in answer.tokens)

    def _lacking_token(self) -> RefusalError:
        tried = ["k3s_token is another"] if self._given_tokens() else []
        tried += ["the servers have another"] if any(answer.tokens for answer in self._answers().values()) else []
        message = f"{self.shown} opens only with its cluster's token, and {' and '.join(tried) or 'no server has one'}."
        remedy = "Set k3s_token to what /var/lib/rancher/k3s/server/token held when the snapshot was taken."
        return refusal("archive_mismatch", message, remedy)

    def _not_found(self) -> RefusalError:
        parts = [f"There is no file at {self._file}, and no server has a snapshot {self._name}."]
        parts += (_listing(host, answer.own_snapshots) for host, answer in self._answers().items())
        parts += (f"{host.host} did not answer." for host in self._fleet.control_planes if host.facts is None)
        return refusal("no_archive", " ".join(parts), "Correct the name, or copy the snapshot to the controller.")


def _listing(host: str, modified: Mapping[str, float]) -> str:
    names = sorted(modified, key=lambda name: snapshots.taken_at(name, modified[name]), reverse=True)
    older = f" and {len(names) - _MOST_LISTED} older" if names[_MOST_LISTED:] else ""
    return f"{host} has {', '.join(names[:_MOST_LISTED]) or 'none'}{older}."
