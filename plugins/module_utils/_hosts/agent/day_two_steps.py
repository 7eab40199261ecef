"""The steps of backups, restores and upgrades. A mark on the host tells the next run how far they got."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from pathlib import Path

from ..._core.errors import KubeError
from ..._kube import local_data
from ..._model.snapshots import Origin
from ..._model.versions import same_minor
from ..model.state import RestoreProgress, Stage, UpgradeProgress
from ..plan.restore import ARCHIVE
from ..plan.upgrade import check_target
from . import snapshot_steps, waits
from .local_node import UPGRADE_MARK, read_record, read_restore_mark, read_upgrade_mark
from .steps import Steps


class DayTwoSteps(Steps):
    def snapshot(self) -> None:
        snapshot_steps.save(self._local, Origin(**self._data["origin"]), Path(self._order["download"]))

    def check_space(self) -> None:
        snapshot_steps.check_space(self._local, self._data["needed"])

    def unpack(self) -> None:
        expected = self._data["package"]["files"][ARCHIVE]["sha256"]
        snapshot_steps.unpack(self._local, Path(self._order["uploads"][ARCHIVE]), expected)

    def halt(self) -> None:
        mark = RestoreProgress(**{**self._data["mark"], "stage": Stage.STOPPED})
        if mark.paths_with_data is None and self._data["paths"]:
            mark = replace(mark, paths_with_data=self._paths_with_data())
        self._local.mark(mark)
        self._distribution.backups().halt()

    def find_volumes(self) -> None:
        """Tells which of the paths hold files here. In a restore, it tells which did when the host was halted."""
        mark = read_restore_mark(self._local.host)
        noted = mark.paths_with_data if mark and mark.stage is not Stage.DONE else None
        learned = self._outcome.learned
        learned[f"paths with data on {self._node.name}"] = self._paths_with_data() if noted is None else noted
        if "sought" in self._data:
            learned["volumes"] = self._data["sought"]

    def restore(self) -> None:
        backups, mark, nodes_by_name = self._distribution.backups(), self._restore_mark, self._data["nodes"]
        if mark.stage is Stage.STOPPED:
            backups.clear()
            backups.load(
                self._node, snapshot_steps.unpacked(self._local), shared=self._data["shared"], rekey=mark.rekey
            )
            self._reach(Stage.REPLACED)
        snapshot_steps.discard(self._local)
        self._distribution.start((), bounce=True)
        self.await_service(cache(lambda: snapshot_steps.readdress_nodes(self._local, nodes_by_name)))
        snapshot_steps.delete_other_nodes(self._local, nodes_by_name)
        self._reach(Stage.WORKING)

    def rejoin(self) -> None:
        mark = self._restore_mark
        # Only once: a control plane that has begun to join may already hold a vote.
        if mark.stage is Stage.STOPPED:
            self._distribution.backups().clear()
            self._reach(Stage.REPLACED)
        invitation = self._learned["invitation"] if self._data["invited"] else {}
        self._distribution.rejoin(self._node, self._marks, invitation, rekey=mark.rekey)
        self.await_service()
        self._reach(Stage.WORKING)

    def finish_restore(self) -> None:
        # One that had to be installed anew has lost its mark.
        if mark := read_restore_mark(self._local.host):
            missing = tuple(self._data.get("volumes_without_data", ()))
            self._local.mark(replace(mark, stage=Stage.DONE, volumes_without_data=missing))

    def stage(self) -> None:
        local, package, uploads = self._local, self._data["package"], self._order.get("uploads", {})
        record, before = read_record(local.host), read_upgrade_mark(local.host)
        local.mark(before or UpgradeProgress())
        try:
            local.receive(uploads, package)
            version = self._distribution.stage(package, record.settings if record else {})
            check_target(version, **self._data["limits"])
        except KubeError:
            # `site` would take them for the files that the host runs.
            local.unstage(uploads)
            if before is None:
                local.host.remove(UPGRADE_MARK)
            raise
        local.mark(replace(before or UpgradeProgress(), version=version))

    def upgrade(self) -> None:
        package, mark = self._data["package"], read_upgrade_mark(self._local.host) or UpgradeProgress()
        if self._node.is_control_plane:
            self.hand_over()
        self._local.mark(replace(mark, begun=True))
        self._distribution.upgrade(package)
        found, record = self._distribution.installation(), read_record(self._local.host)
        # A store's channel may have a newer patch by now.
        if found is None or not same_minor(found.version, mark.version):
            raise KubeError(f"It has {found.version if found else 'nothing'} installed, and not {mark.version}.")
        if record and "channel" in package:
            self._local.amend(settings={**record.settings, "channel": package["channel"]})
        self.await_service()
        waits.await_version(self._local, self._node)

    def finish_upgrade(self) -> None:
        self._local.host.remove(UPGRADE_MARK)

    @property
    def _restore_mark(self) -> RestoreProgress:
        mark = read_restore_mark(self._local.host)
        if mark is None:
            raise KubeError("The host has lost its note of this restore. Run it again, with evenkeel_force=true.")
        return mark

    def _paths_with_data(self) -> tuple[str, ...]:
        return local_data.with_files(self._local.host.run, self._data["paths"], self._deadline)

    def _reach(self, stage: Stage) -> None:
        self._local.mark(replace(self._restore_mark, stage=stage))
