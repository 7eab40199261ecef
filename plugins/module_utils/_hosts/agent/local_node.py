"""The host that runs the task, as a node: its record, its distribution and its clients of the API."""

from __future__ import annotations

import copy
import fcntl
import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..._core.codec import Data
from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import KubeError
from ..._kube.api import SYSTEM, Kube
from ..._model.node import Phase
from ..distributions.base import STAGED, STATE, HostDistribution
from ..model.record import (
    GivenUp,
    HostRecord,
    RestoreProgress,
    Stage,
    UpgradeProgress,
    WorkingSettings,
    parse_host_record,
)
from ..system.host import Host
from ..system.kube import HostKube

if TYPE_CHECKING:
    from ..._kube.readiness import Expectations

RECORD = f"{STATE}/host.json"
RESTORE_PROGRESS = f"{STATE}/restore.json"
UPGRADE_PROGRESS = f"{STATE}/upgrade.json"
WORKING_SETTINGS = f"{STATE}/working-settings.json"
GIVEN_UP = f"{STATE}/given-up.json"
_LOCK = "/run/evenkeel.lock"
_DNS_OBJECTS = ("services/kube-dns", "configmaps/coredns")
_CHECKSUM = ".sha256"


def read_record(host: Host) -> HostRecord | None:
    return parse_host_record(host.read(RECORD) or "")


def read_working_settings(host: Host, record: HostRecord | None) -> WorkingSettings | None:
    """Returns what the node last worked with. That counts only while the settings of its record are unverified."""
    try:
        data = json.loads(host.read(WORKING_SETTINGS) or "") if record and record.unproven else {}
        return WorkingSettings(data["settings"], tuple(data["changes"]))
    except (ValueError, KeyError, TypeError):
        return None


def read_restore_progress(host: Host) -> RestoreProgress | None:
    try:
        data = json.loads(host.read(RESTORE_PROGRESS) or "")
        return RestoreProgress(**{**data, "stage": Stage(data["stage"])})
    except (ValueError, KeyError, TypeError):
        return None


def read_upgrade_progress(host: Host) -> UpgradeProgress | None:
    try:
        return UpgradeProgress(**json.loads(host.read(UPGRADE_PROGRESS) or ""))
    except (ValueError, TypeError):
        return None


def read_given_up(host: Host) -> tuple[GivenUp, ...]:
    try:
        return tuple(GivenUp(**entry) for entry in json.loads(host.read(GIVEN_UP) or ""))
    except (ValueError, TypeError):
        return ()


def staged_files(host: Host) -> dict[str, str]:
    """Returns the checksums of the files that the controller has sent, by name."""
    checksums = host.read_all(f"{STAGED}/*{_CHECKSUM}")
    paths = {path.removesuffix(_CHECKSUM): checksum for path, checksum in checksums.items()}
    return {Path(path).name: checksum for path, checksum in paths.items() if host.has(path)}


class LocalNode:
    def __init__(self, distribution: HostDistribution) -> None:
        self.distribution = distribution
        self.host, self.deadline = distribution.host, distribution.deadline

    @cached_property
    def admin(self) -> Kube:
        """A client with all rights, which only a control plane has."""
        return HostKube(self.host, self.distribution.admin_kubeconfig())

    @cached_property
    def kubelet(self) -> Kube:
        """A client with the kubelet's rights, which may read only its own Node and Lease."""
        return HostKube(self.host, self.distribution.kubelet_kubeconfig())

    def within(self, seconds: float) -> LocalNode:
        """Returns this node with a shorter deadline for its waits."""
        hurried = copy.copy(self)
        hurried.deadline = self.deadline.within(seconds)
        return hurried

    def expectations(self, deadline: Deadline, dns: bool | None = None) -> Expectations:
        """Returns what the cluster must have to be usable.

        By default that includes DNS, if its Service or its ConfigMap exists.
        """
        # A worker would have to compile them.
        from ..._kube.network_agents import ever_installed, has_network_plugin
        from ..._kube.readiness import Expectations

        network = self.distribution.brings_network() or has_network_plugin(self.admin, deadline)
        if dns is None:
            dns = any(self.admin.request_once("GET", f"{SYSTEM}/{path}", deadline) for path in _DNS_OBJECTS)
        agents = ever_installed(self.admin, self.distribution.network_agents, deadline)
        return Expectations(network=network, dns=dns, required_agents=agents, addons=self.distribution.system_addons())

    def save(self, record: HostRecord) -> None:
        if record != read_record(self.host):
            self.host.write(RECORD, record.to_json())

    def amend(self, **changes: Any) -> None:
        """Changes fields of the host's record. A host that we have not taken over gets no record."""
        record = read_record(self.host)
        if record:
            self.save(replace(record, **changes))

    def save_working_settings(self, working: WorkingSettings) -> None:
        self.host.write(WORKING_SETTINGS, json.dumps(asdict(working)))

    def confirm(self) -> None:
        """Records that the node is a member, and works with the settings of its record."""
        self.amend(phase=Phase.MEMBER, unproven=False)
        self.host.remove(WORKING_SETTINGS)

    def save_progress(self, progress: RestoreProgress | UpgradeProgress) -> None:
        """Writes restore.json or upgrade.json."""
        self.host.write(
            RESTORE_PROGRESS if isinstance(progress, RestoreProgress) else UPGRADE_PROGRESS,
            json.dumps(asdict(progress)),
        )

    def delete_progress(self) -> None:
        self.host.remove(RESTORE_PROGRESS)
        self.host.remove(UPGRADE_PROGRESS)
        self.host.remove(GIVEN_UP)
        self.host.remove(WORKING_SETTINGS)

    @contextmanager
    def step_lock(self) -> Iterator[None]:
        """Holds the host's lock for steps that must not overlap.

        A step goes on for a while after its run has been killed on the controller.
        """

        def lock() -> None:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError as error:
                raise NotYetError("it is still at work") from error

        with self.host.path(_LOCK).open("w") as file:
            self.deadline.poll(lock, "a step of another run")
            yield

    def unstage(self, names: Iterable[str]) -> None:
        """Deletes files that the controller has sent."""
        for name in names:
            self.host.remove(f"{STAGED}/{name}{_CHECKSUM}")
            self.host.remove(f"{STAGED}/{name}")

    def receive(self, uploads: Mapping[str, str], package: Data) -> None:
        """Moves uploaded files to where they are kept, and checks them against the package's checksums."""
        for name, upload in uploads.items():
            self.host.remove(f"{STAGED}/{name}{_CHECKSUM}")
            digest = hashlib.sha256()
            with Path(upload).open("rb") as source, self.host.replacing(f"{STAGED}/{name}") as target:
                while block := source.read(1 << 20):
                    digest.update(block)
                    target.write(block)
                if digest.hexdigest() != package["files"][name]["sha256"]:
                    raise KubeError(f"{name} changed on its way from the controller.")
            self.host.write(f"{STAGED}/{name}{_CHECKSUM}", digest.hexdigest())

    def forget(self) -> None:
        """Deletes all that we keep on the host."""
        shutil.rmtree(self.host.path(STAGED), ignore_errors=True)
        self.delete_progress()
        self.host.remove(RECORD)
