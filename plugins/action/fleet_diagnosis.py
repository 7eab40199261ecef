"""The playbook diagnose: asking each host for its evidence, and writing each cluster's archive on the controller."""

from __future__ import annotations

import json
import time
import uuid
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.utils.display import Display

from ..module_utils._commands.diagnostics import MOST_SECONDS, REDACTING_SECONDS
from ..module_utils._core.commands import last_lines
from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import KubeError
from ..module_utils._diagnostics import archive
from ..module_utils._model.node import Role
from ..plugin_utils._alarm import Silence, alarm
from ..plugin_utils._fleet.codec import decode
from ..plugin_utils._fleet.diagnosing import Answer, clusters
from ..plugin_utils._fleet.run_directory import RunDirectory
from ..plugin_utils._folders import UsersFolderAction
from ..plugin_utils._plain import plain

# For connecting, and for sending the answer.
_GRACE_SECONDS = 30
_SUFFIXES = (".tar.gz", ".tgz")


class ActionModule(UsersFolderAction):
    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        given, variables = plain(self._task.args["variables"]), task_vars or {}
        try:
            if self._task.args["phase"] == "check":
                dest = _destination(given)
                archive.check_destination(dest, folder=not dest.endswith(_SUFFIXES))
                return {}
            if self._task.args["phase"] == "collect":
                return self._collect(given, variables)
            return self._archive(given, limited=bool(variables.get("ansible_limit")))
        except KubeError as error:
            return {"failed": True, "msg": str(error)}

    def _collect(self, given: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        """Evidence holds secrets, so only a ticket for it is registered."""
        if not str(given["timeout"]).isdecimal() or not int(given["timeout"]):
            raise KubeError(f"The timeout must be a whole number of seconds above 0, not {given['timeout']!r}.")
        connection = {name: value for name, value in given["connection"].items() if value}
        connection.update({name: boolean(connection[name]) for name in connection.keys() & {"tls", "validate_certs"}})
        order = {
            "runtime": "host" if given["role"] else "container",
            "cluster": str(given["cluster"]),
            "distribution": given["distribution"],
            "connection": connection,
            "timeout": min(int(given["timeout"]), MOST_SECONDS),
        }
        self._facts: dict[str, Any] = {}
        began, reply = time.time(), self._reply(order, variables)
        if "failure" in reply and not given["role"] and not reply.get("unreachable"):
            raise KubeError(reply["failure"])
        role, ticket = Role(given["role"]) if given["role"] else None, uuid.uuid4().hex
        host = variables["inventory_hostname"]
        answer = Answer(host, str(given["cluster"]), given["distribution"], role, reply, began, time.time())
        RunDirectory("diagnosis").put(ticket, answer)
        return {"ticket": ticket, "ansible_facts": self._facts}

    def _reply(self, order: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        context, shell = self._connection._play_context, self._connection._shell  # noqa: SLF001
        quiet, seconds = context.no_log, min(order["timeout"], _GRACE_SECONDS)
        try:
            # While there is nothing to hide, so that the connection says why it fails.
            with alarm(seconds):
                self._low_level_execute_command("true", sudoable=False)
            # The connection would print the module's answer at -vvv.
            context.no_log, seconds = True, order["timeout"] + _GRACE_SECONDS
            with alarm(seconds):
                arguments = {"order": json.dumps(order)}
                result = self._execute_module("evenkeel.kube.fleet_diagnosis", arguments, task_vars=variables)
                self._remove_tmp_path(shell.tmpdir)
        except AnsibleError as error:
            return {"failure": last_lines(str(error), 1), "unreachable": isinstance(error, AnsibleConnectionFailure)}
        except Silence:
            return {"failure": f"it has been silent for {seconds} seconds", "unreachable": True}
        finally:
            # Deleting it from a frozen host would hang too.
            context.no_log, shell.tmpdir = quiet, None
        self._facts = result.get("ansible_facts", {})
        if "answer" in result:
            return dict(json.loads(result["answer"]))
        output = "" if '"answer"' in result.get("module_stdout", "") else result.get("module_stdout", "")
        said = last_lines(f"{result.get('msg', '')}\n{output}\n{result.get('module_stderr', '')}", 6)
        return {"failure": f"The module did not run; it needs Python 3.9, and on a fleet's host sudo: {said}"}

    def _archive(self, given: dict[str, Any], *, limited: bool) -> dict[str, Any]:
        answers = [decode(Answer, RunDirectory("diagnosis").get(ticket)) for ticket in given["tickets"]]
        found, dest = list(clusters(answers, limited=limited)), _destination(given)
        if not found:
            raise KubeError("No host of this run has a cluster to diagnose. Check evenkeel_distribution and --limit.")
        if found[1:] and dest.endswith(_SUFFIXES):
            raise KubeError(f"evenkeel_dest names one file, and there are {len(found)} clusters. Name a folder.")
        archives, diffs = [], []
        for hosts, label, findings in found:
            diagnosis = archive.conclude(findings, Deadline(REDACTING_SECONDS))
            path, warnings = (
                dest if dest.endswith(_SUFFIXES) else archive.path_in(dest, label),
                archive.incomplete(diagnosis),
            )
            diffs.append(archive.diff(diagnosis, path))
            if not self._task.check_mode:
                archive.write(diagnosis, path)
            for warning in warnings:
                Display().warning(str(warning))
            problems = [asdict(problem) for problem in (*diagnosis.problems, *warnings)]
            archives.append({"dest": path, "hosts": hosts, **diagnosis.summary, "problems": problems})
        return {"changed": True, "archives": archives, **({"diff": diffs} if self._task.diff else {})}


def _destination(given: dict[str, Any]) -> str:
    return str(Path(str(given["dest"])).expanduser().absolute())
