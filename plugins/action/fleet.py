"""The phases of a run on hosts that take place on the controller."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ansible.utils.display import Display

from ..plugin_utils._bytecode import cached_bytecode

with cached_bytecode():
    from ..module_utils._core.errors import KubeError, Problem
    from ..module_utils._hosts.model.health import BRING_BACK
    from ..module_utils._model.node import Role
    from ..module_utils._model.results import empty_cluster
    from ..plugin_utils._ansible_internals import ControllerAction
    from ..plugin_utils._failure import failure
    from ..plugin_utils._fleet import controller_lock, rounds
    from ..plugin_utils._fleet.cluster_inventory import ClusterInventory
    from ..plugin_utils._fleet.host_variables import HostVariables, parse_host_variables, store_variables
    from ..plugin_utils._fleet.report import read_ending, read_report
    from ..plugin_utils._fleet.run_directory import RunDirectory
    from ..plugin_utils._folders import UsersFolderAction, is_our_playbook
    from ..plugin_utils._output import console, status
    from ..plugin_utils._plain import plain
    from ..plugin_utils._variables.names import FLEETS, Target
    from ..plugin_utils._variables.role_spec import role_options, type_faults
    from ..plugin_utils._variables.task import role_faults

_STATUS_RESULTS = ("k3s_result", "microk8s_result", "_evenkeel_kind_status")
# Ansible's main process imports this file, so every task's process inherits what is read here.
for _target in FLEETS:
    role_options(_target.distribution)


class ActionModule(UsersFolderAction, ControllerAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        args, variables = self.task.args, task_vars or {}
        host = variables["inventory_hostname"]
        if args["phase"] == "refuse":
            raise failure("The run was refused.", args["reason"].strip())
        if args["phase"] == "status":
            _show_status(variables)
            return {}
        if args["phase"] == "read":
            strategy = str(self.task.get_play().strategy)
            # These let each host run ahead, and ignore run_once. Other collections' strategies keep the endings.
            if strategy.endswith(("free", "host_pinned")) and len(variables["ansible_play_hosts_all"]) > 1:
                reason = f"The hosts of a fleet must take each task together, which the strategy {strategy} prevents."
                return {"failed": True, "msg": f"{reason} Give this play 'strategy: linear'. Nothing was changed."}
            store_variables(host, self._host_variables(plain(args["variables"]), variables))
            return {}
        if args["phase"] == "begin":
            return _begin(args["variables"], variables, check_mode=bool(self.task.check_mode))
        if args["phase"] == "plan":
            return rounds.advance(RunDirectory(args["run"]), _tell, check_mode=bool(self.task.check_mode))
        result = read_report(RunDirectory(args["run"]), host)
        for warning in result.pop("warnings"):
            Display().warning(warning)
        return self._fail(RunDirectory(args["run"]), host, result["msg"]) if args["phase"] == "fail" else result

    def _fail(self, run_directory: RunDirectory, host: str, message: str) -> dict[str, Any]:
        ending = read_ending(run_directory, host)
        if ending.unreachable:
            return {"unreachable": True, "msg": ending.summary}
        if self.may_be_rescued:
            # The rescue may act on ansible_failed_result.msg.
            return {"failed": True, "msg": message}
        raise failure(ending.summary, ending.reason)

    def _host_variables(self, given: dict[str, Any], variables: dict[str, Any]) -> HostVariables:
        checks_types = is_our_playbook(variables) and given["distribution"] != "engine"
        if checks_types and (faults := type_faults(given["distribution"], self.templar, variables)):
            role = Role(given["host"]["role"] or Role.WORKER)
            return HostVariables(str(given["options"]["name"]), role, error=" ".join(faults))
        host_variables = parse_host_variables(given, self._find_folder, self.find_on_controller)
        if given["distribution"] == "engine":
            return host_variables
        faults = role_faults(self.task, self.templar, variables, Target(given["distribution"], on_hosts=True))
        return replace(host_variables, spec=None, error=" ".join(faults)) if faults else host_variables

    def _find_folder(self, path: str) -> str:
        found = self.find_on_controller(path)
        if not Path(found).is_dir():
            raise KubeError(f"{path} is a file; name the folder that holds it.")
        return found


def _tell(line: str) -> None:
    Display().display(line, stderr=True)


def _show_status(variables: dict[str, Any]) -> None:
    """Prints one table for the results of all hosts. A fleet's hosts share a cluster, and a kind host has its own."""
    clusters: dict[object, dict[str, Any]] = {}
    for host in variables["ansible_play_hosts"]:
        own = variables["hostvars"][host]
        result: dict[str, Any] = next((plain(own[name]) for name in _STATUS_RESULTS if name in own), {})
        if result.get("unreachable"):
            problem = Problem("host_unreachable", f"{host} did not answer: {result['msg']}", BRING_BACK)
            clusters[host] = {**empty_cluster(host, "kind"), "state": "unreachable", "problems": [asdict(problem)]}
        elif cluster := result.get("cluster"):
            name = f"{cluster['name']}@{host}" if cluster["engine"] else cluster["name"]
            clusters[name, cluster["distribution"]] = {**cluster, "name": name, "problems": result["problems"]}
    console.show_lines(status.table(list(clusters.values())))


def _begin(given: dict[str, Any], variables: dict[str, Any], *, check_mode: bool) -> dict[str, Any]:
    distribution, groups = given["distribution"], variables["groups"]
    listed: dict[str, Role] = {}
    for role in Role:
        for host in (host for group in given["groups"][role.value] for host in groups.get(group, ())):
            listed.setdefault(str(host), role)

    implied = variables["_evenkeel_found"]["implied"] if is_our_playbook(variables) else {}

    def cluster_key(host: str) -> str:
        own = variables["hostvars"][host]
        stated = own.get("evenkeel_distribution", implied.get(host))
        return repr((stated, own.get(f"{distribution}_name", own.get("evenkeel_cluster"))))

    def lock(clusters: Sequence[ClusterInventory]) -> None:
        controller_lock.take(
            () if check_mode else clusters,
            lambda host: str(variables["hostvars"][host].get("ansible_host", host)),
            _tell,
        )

    return rounds.begin(str(distribution), list(map(str, variables["ansible_play_batch"])), listed, cluster_key, lock)
