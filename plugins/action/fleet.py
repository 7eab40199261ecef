"""The phases of a run on hosts that take place on the controller."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ..module_utils._plan.errors import KubeError
from ..module_utils._plan.traits import Role
from ..plugin_utils._fleet import rounds, turns
from ..plugin_utils._fleet.enlisting import enlist
from ..plugin_utils._fleet.report import report
from ..plugin_utils._fleet.roster import Roster
from ..plugin_utils._fleet.scratch import Scratch
from ..plugin_utils._folders import UsersFolderAction
from ..plugin_utils._plain import plain


class ActionModule(UsersFolderAction):
    _requires_connection = False

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        args, variables = self._task.args, task_vars or {}
        host = variables["inventory_hostname"]
        if args["phase"] == "enlist":
            Scratch.lobby().put(f"enlistment {host}", enlist(plain(args["variables"]), self._find_folder))
            return {}
        if args["phase"] == "begin":
            return _begin(args["variables"], variables, check_mode=bool(self._task.check_mode))
        if args["phase"] == "plan":
            return rounds.advance(Scratch(args["run"]), _tell, check_mode=bool(self._task.check_mode))
        result = report(Scratch(args["run"]), host)
        for warning in result.pop("warnings"):
            Display().warning(warning)
        return result

    def _find_folder(self, path: str) -> str:
        found = self._find_on_controller(path)
        if not Path(found).is_dir():
            raise KubeError(f"{path} is a file; name the folder that holds it.")
        return found


def _tell(line: str) -> None:
    Display().display(line, stderr=True)


def _begin(given: dict[str, Any], variables: dict[str, Any], *, check_mode: bool) -> dict[str, Any]:
    distribution, groups = given["distribution"], variables["groups"]
    listed: dict[str, Role] = {}
    for role in Role:
        for host in (host for group in given["groups"][role.value] for host in groups.get(group, ())):
            listed.setdefault(str(host), role)

    def kin(host: str) -> str:
        own = variables["hostvars"][host]
        return repr((own.get("evenkeel_distribution"), own.get(f"{distribution}_name", own.get("evenkeel_cluster"))))

    def await_turn(clusters: Sequence[Roster]) -> None:
        turns.take(
            () if check_mode else clusters,
            lambda host: str(variables["hostvars"][host].get("ansible_host", host)),
            _tell,
        )

    return rounds.begin(str(distribution), list(map(str, variables["ansible_play_batch"])), listed, kin, await_turn)
