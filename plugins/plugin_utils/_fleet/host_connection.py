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
from .._alarm import AlarmTimeout, alarm
from .._ansible_internals import ActionPlugin

# For connecting, for the module's own clean-up after its deadline, and for sending the answer.
GRACE_SECONDS = 30


class UnreachableError(KubeError):
    """The connection has failed, or the host has stopped answering."""


class HostConnection:
    """An action plugin's connection to its host. Ansible's errors come out of it as KubeError."""

    def __init__(self, action: ActionPlugin, variables: dict[str, Any], name: str) -> None:
        self._action, self._variables, self._name = action, variables, name
        # What Ansible has discovered, such as the Python interpreter. The task returns it, so that it is kept.
        self.ansible_facts: dict[str, Any] = {}

    def check(self, seconds: int) -> None:
        """Runs a command that has nothing to hide, so that a failed connection can say why."""
        with self._within(seconds):
            self._action.run_command("true")

    @contextmanager
    def session(self, timeout: int) -> Iterator[None]:
        """Surrounds calls and transfers. It hides them from the log, and then deletes the host's temporary folder."""
        # The connection would print the module's answer, which holds secrets, at -vvv.
        before, self._action.hides_output = self._action.hides_output, True
        try:
            with self._within(timeout + GRACE_SECONDS):
                yield
                self._action.remove_temporary_folder()
        except UnreachableError as error:
            if "censored" not in str(error):
                raise
            # The reason has been hidden along with the answer.
            self._action.hides_output = before
            self.check(GRACE_SECONDS)
            raise UnreachableError("the connection broke") from None
        finally:
            self._action.hides_output = before

    def call(self, module: str, request: object, timeout: int) -> Any:
        """Runs a module and returns its answer, parsed. The time that uploads have taken does not count against it."""
        with alarm(timeout + GRACE_SECONDS):
            result = self._action.run_module(f"evenkeel.kube.{module}", {"request": encode(request)}, self._variables)
        self.ansible_facts = result.get("ansible_facts", {})
        if "answer" in result:
            return json.loads(result["answer"])
        output = "" if '"answer"' in result.get("module_stdout", "") else result.get("module_stdout", "")
        said = last_lines(f"{result.get('msg', '')}\n{output}\n{result.get('module_stderr', '')}", 6)
        raise KubeError(f"The module did not run on {self._name}; it needs Python 3.9 and, in a fleet, sudo: {said}")

    def temporary_path(self, name: str) -> str:
        """Returns a path in the connection's private folder on the host."""
        return self._action.temporary_path(name)

    def upload(self, source: str, name: str) -> str:
        """Copies a file of the controller into that folder, and returns its path there."""
        return self._action.upload(source, self.temporary_path(name))

    def download(self, source: str, target: str) -> None:
        self._action.download(source, target)

    @contextmanager
    def _within(self, seconds: int) -> Iterator[None]:
        try:
            with alarm(seconds):
                yield
        except (AnsibleConnectionFailure, AlarmTimeout) as error:
            # Deleting the temporary folder would fail or hang too.
            self._action.forget_temporary_folder()
            silent = f"{self._name} has been silent for {seconds} seconds"
            raise UnreachableError(silent if isinstance(error, AlarmTimeout) else last_lines(str(error), 1)) from error
        except AnsibleError as error:
            raise KubeError(last_lines(str(error), 3)) from error
