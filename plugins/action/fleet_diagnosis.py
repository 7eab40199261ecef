"""The playbook diagnose: asking each host for its evidence, and writing each cluster's archive on the controller."""

from __future__ import annotations

import time
import uuid
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from ..module_utils._commands.diagnostics import MOST_SECONDS, REDACTING_SECONDS
from ..module_utils._core.codec import decode
from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import KubeError
from ..module_utils._diagnostics import archive
from ..module_utils._model.node import Role
from ..plugin_utils._command_line import host_arguments
from ..plugin_utils._fleet.diagnosing import Answer, clusters
from ..plugin_utils._fleet.host_connection import GRACE_SECONDS, HostConnection, UnreachableError
from ..plugin_utils._fleet.run_directory import RunDirectory
from ..plugin_utils._folders import UsersFolderAction
from ..plugin_utils._plain import plain

_SUFFIXES = (".tar.gz", ".tgz")


class ActionModule(UsersFolderAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        given, variables = plain(self.task.args["variables"]), task_vars or {}
        try:
            if self.task.args["phase"] == "check":
                dest = _destination(given)
                archive.check_destination(dest, folder=not dest.endswith(_SUFFIXES))
                return {}
            if self.task.args["phase"] == "collect":
                return self._collect(given, variables)
            return self._archive(given, limited=bool(variables.get("ansible_limit")))
        except KubeError as error:
            return {"failed": True, "msg": str(error)}

    def _collect(self, given: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        """Asks the task's host for its evidence. That holds secrets, so only an id for it is registered."""
        if not str(given["timeout"]).isdecimal() or not int(given["timeout"]):
            raise KubeError(f"The timeout must be a whole number of seconds above 0, not {given['timeout']!r}.")
        connection = {name: value for name, value in given["connection"].items() if value}
        connection.update({name: boolean(connection[name]) for name in connection.keys() & {"tls", "validate_certs"}})
        request = {
            "runtime": "host" if given["role"] else "container",
            "cluster": str(given["cluster"]),
            "distribution": given["distribution"],
            "connection": connection,
            "timeout": min(int(given["timeout"]), MOST_SECONDS),
        }
        host, began, timeout = variables["inventory_hostname"], time.time(), request["timeout"]
        connected = HostConnection(self, variables, host)
        try:
            # A frozen host is given up long before the timeout, which is meant for collecting.
            connected.check(min(timeout, GRACE_SECONDS))
            with connected.session(timeout):
                reply = connected.call("fleet_diagnosis", request, timeout)
            if "failure" in reply:
                raise KubeError(reply["failure"])
        except KubeError as error:
            if not given["role"] and not isinstance(error, UnreachableError):
                raise
            reply = {"failure": str(error)}
        role, answer_id = Role(given["role"]) if given["role"] else None, uuid.uuid4().hex
        answer = Answer(host, str(given["cluster"]), given["distribution"], role, reply, began, time.time())
        arguments = tuple(host_arguments(variables, becomes=self.becomes))
        RunDirectory("diagnosis").put(answer_id, replace(answer, arguments=arguments, engine=connection))
        return {"answer_id": answer_id, "ansible_facts": connected.ansible_facts}

    def _archive(self, given: dict[str, Any], *, limited: bool) -> dict[str, Any]:
        answers = [decode(Answer, RunDirectory("diagnosis").get(answer_id)) for answer_id in given["answer_ids"]]
        found, dest = list(clusters(answers, limited=limited)), _destination(given)
        if not found:
            raise KubeError("No host of this run has a cluster to diagnose. Check evenkeel_distribution and --limit.")
        if found[1:] and dest.endswith(_SUFFIXES):
            raise KubeError(f"evenkeel_dest names one file, and there are {len(found)} clusters. Name a folder.")
        archives, diffs = [], []
        for hosts, label, findings, wording in found:
            diagnosis = archive.conclude(findings, Deadline(REDACTING_SECONDS))
            diagnosis = replace(diagnosis, problems=list(map(wording.problem, diagnosis.problems)))
            path, warnings = (
                dest if dest.endswith(_SUFFIXES) else archive.path_in(dest, label),
                archive.incomplete(diagnosis),
            )
            diffs.append(archive.diff(diagnosis, path))
            if not self.task.check_mode:
                archive.write(diagnosis, path)
            for warning in warnings:
                Display().warning(str(warning))
            problems = [asdict(problem) for problem in (*diagnosis.problems, *warnings)]
            archives.append({"dest": path, "hosts": hosts, **diagnosis.summary, "problems": problems})
        return {"changed": True, "archives": archives, **({"diff": diffs} if self.task.diff else {})}


def _destination(given: dict[str, Any]) -> str:
    return str(Path(str(given["dest"])).expanduser().absolute())
