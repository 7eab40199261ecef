# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# ruff: noqa: E402

from __future__ import annotations

DOCUMENTATION = r"""
name: engine
short_description: Run tasks in a node's container through the Docker or Podman API
description:
  - Runs commands in a container and copies files to and from it. The hosts that the inventory plugin
    P(evenkeel.kube.clusters#inventory) finds use this connection.
  - Commands run as the container's default user, which in a node is root.
  - A node image may not contain Python. M(ansible.builtin.raw) and M(ansible.builtin.script) work without it. Other
    modules work only if the image has Python.
options:
  container:
    description: The name of the container.
    type: str
    vars: [{name: inventory_hostname}, {name: ansible_host}]
  timeout:
    description:
      - The time limit, in seconds, for connecting to the container engine and running a first command in the container.
    type: int
    default: 30
    vars: [{name: ansible_timeout}]
  command_timeout:
    description: The time limit, in seconds, for each command or file transfer.
    type: int
    default: 600
    vars: [{name: ansible_evenkeel_command_timeout}]
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.engine.plugin
  - ansible.builtin.connection_pipelining
"""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ..module_utils._containers.engine import connection
from ..module_utils._containers.engine.client import Engine
from ..module_utils._containers.engine.machine import Machine
from ..module_utils._core.commands import CommandError, Completed
from ..module_utils._core.deadline import Deadline
from ..module_utils._core.errors import KubeError
from ..plugin_utils._ansible_internals import ConnectionPlugin


class Connection(ConnectionPlugin):
    transport = "evenkeel.kube.engine"
    has_pipelining = True

    def open(self) -> None:
        options = {option.name: self.get_option(option.name) for option in fields(connection.Connection)}
        deadline, most = Deadline(self.get_option("timeout")), Deadline(self.get_option("command_timeout"))
        try:
            # The client's own time limit comes from the deadline that it is made under.
            engine = deadline.call(lambda: Engine(connection.Connection(**options), most), "the engine")
            self._machine = Machine(engine, str(self.get_option("container")))
            self._machine.run(["true"], deadline)
        except KubeError as error:
            raise AnsibleConnectionFailure(str(error)) from None

    def exec_command(self, cmd: str, in_data: bytes | None = None, sudoable: bool = True) -> tuple[int, bytes, bytes]:  # noqa: ARG002
        done = self._run(["sh", "-c", cmd], in_data or b"", check=False)
        return done.status, done.stdout, done.stderr.encode()

    def put_file(self, in_path: str, out_path: str) -> None:
        """Copies a file through a command, since the engine's own copying misses a tmpfs, such as a node's /tmp."""
        self._run(["sh", "-c", 'cat > "$1"', "sh", out_path], Path(in_path).read_bytes())

    def fetch_file(self, in_path: str, out_path: str) -> None:
        Path(out_path).write_bytes(self._run(["cat", "--", in_path]).stdout)

    def _run(self, argv: Sequence[str], stdin: bytes = b"", *, check: bool = True) -> Completed:
        self.ensure_open()
        try:
            return self._machine.run(argv, Deadline(self.get_option("command_timeout")), stdin, check=check)
        except CommandError as error:
            raise AnsibleError(str(error)) from None
        except KubeError as error:
            raise AnsibleConnectionFailure(str(error)) from None
