"""Calls one of the internal modules on a task's host, without showing its secrets and without waiting for ever."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils._core.codec import encode
from ...module_utils._core.commands import last_lines
from ...module_utils._core.errors import KubeError
from .._alarm import Silence, alarm

# For connecting, for the module's own clean-up after its deadline, and for sending the answer.
GRACE_SECONDS = 30


class UnreachableError(KubeError):
    """The connection has failed, or the host has stopped answering."""


class HostConnection:
    """An action plugin's connection to its host. Ansible's errors come out of it as KubeError."""

    def __init__(self, action: Any, variables: dict[str, Any], name: str) -> None:
        self._action, self._variables, self._name = action, variables, name
        self._connection = action._connection  # noqa: SLF001
        self._shell = self._connection._shell  # noqa: SLF001
        # What Ansible has discovered, such as the Python interpreter. The task returns it, so that it is kept.
        self.ansible_facts: dict[str, Any] = {}

    def check(self, seconds: int) -> None:
        """Runs a command that has nothing to hide, so that a failed connection can say why."""
        with self._within(seconds):
            self._action._low_level_execute_command("true", sudoable=False)  # noqa: SLF001

    @contextmanager
    def session(self, timeout: int) -> Iterator[None]:
        """Surrounds calls and transfers. It hides them from the log, and then deletes the host's temporary folder."""
        # The connection would print the module's answer, which holds secrets, at -vvv.
        context = self._connection._play_context  # noqa: SLF001
        before, context.no_log = context.no_log, True
        try:
            with self._within(timeout + GRACE_SECONDS):
                yield
                self._action._remove_tmp_path(self._shell.tmpdir)  # noqa: SLF001
        except UnreachableError as error:
            if "censored" not in str(error):
                raise
            # The reason has been hidden along with the answer.
            context.no_log = before
            self.check(GRACE_SECONDS)
            raise UnreachableError("the connection broke") from error
        finally:
            context.no_log = before

    def call(self, module: str, request: object, timeout: int) -> Any:
        """Runs a module and returns its answer, parsed. The time that uploads have taken does not count against it."""
        with alarm(timeout + GRACE_SECONDS):
            result = self._action._execute_module(  # noqa: SLF001
                f"evenkeel.kube.{module}", {"request": encode(request)}, task_vars=self._variables
            )
        self.ansible_facts = result.get("ansible_facts", {})
        if "answer" in result:
            return json.loads(result["answer"])
        output = "" if '"answer"' in result.get("module_stdout", "") else result.get("module_stdout", "")
        said = last_lines(f"{result.get('msg', '')}\n{output}\n{result.get('module_stderr', '')}", 6)
        raise KubeError(f"The module did not run on {self._name}; it needs Python 3.9 and, in a fleet, sudo: {said}")

    def temporary_path(self, name: str) -> str:
        """Returns a path in the connection's private folder on the host."""
        return str(self._shell.join_path(self._shell.tmpdir or self._action._make_tmp_path(), name))  # noqa: SLF001

    def upload(self, source: str, name: str) -> str:
        """Copies a file of the controller into that folder, and returns its path there."""
        return str(self._action._transfer_file(source, self.temporary_path(name)))  # noqa: SLF001

    def download(self, source: str, target: str) -> None:
        self._connection.fetch_file(source, target)

    @contextmanager
    def _within(self, seconds: int) -> Iterator[None]:
        try:
            with alarm(seconds):
                yield
        except (AnsibleConnectionFailure, Silence) as error:
            # Deleting the temporary folder would fail or hang too.
            self._shell.tmpdir = None
            silent = f"{self._name} has been silent for {seconds} seconds"
            raise UnreachableError(silent if isinstance(error, Silence) else last_lines(str(error), 1)) from error
        except AnsibleError as error:
            raise KubeError(last_lines(str(error), 3)) from error
