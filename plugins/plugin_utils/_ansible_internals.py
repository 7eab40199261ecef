"""Every use of a private name of ansible-core, behind base classes with plain methods.

Ansible may change these names in any release, so this is the file to review for a new one. A unit test keeps them out
of the other files.
"""

from __future__ import annotations

import json
import sys
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ansible import release
from ansible.errors import AnsibleActionFail
from ansible.executor import module_common
from ansible.inventory.host import Host
from ansible.module_utils.common.json import Direction, get_module_encoder
from ansible.parsing.dataloader import DataLoader
from ansible.playbook.task import Task
from ansible.plugins.action import ActionBase, normal
from ansible.plugins.connection import ConnectionBase
from ansible.plugins.inventory import BaseInventoryPlugin, Constructable
from ansible.template import Templar

COLLECTION = Path(__file__).parents[2]
# The minor versions of ansible-core in the tests' lock files. The launcher replaces a private part of Ansible, so any
# other version packs modules in the ordinary way.
LAUNCHER_VERSIONS = ("2.19", "2.22")
_SERIALIZATION_PROFILE = "legacy"


class UnexplainedError(AnsibleActionFail):
    """Fails a task whose reason has been printed, so that Ansible adds no error of its own with the task's YAML."""

    def __init__(self, message: str, *, changed: bool) -> None:
        super().__init__(message, result={"changed": changed, "msg": message})

    @property
    def omit_exception_key(self) -> bool:
        return True


class ActionPlugin(ActionBase):
    """The base class of the collection's action plugins."""

    @property
    def task(self) -> Task:
        return self._task

    @property
    def templar(self) -> Templar:
        return self._templar

    @property
    def loader(self) -> DataLoader:
        return self._loader

    @property
    def is_local(self) -> bool:
        """Whether the task's connection runs commands on the controller."""
        return self._connection.transport == "local"

    @property
    def becomes(self) -> bool:
        """Whether the task's commands run as another user."""
        return bool(self._connection.become)

    @property
    def may_be_rescued(self) -> bool:
        """Whether the task is inside a block that has a rescue section."""
        parent = self._task._parent
        while parent is not None and not getattr(parent, "rescue", None):
            parent = parent._parent
        return parent is not None

    @property
    def hides_output(self) -> bool:
        """Whether the connection keeps commands' output out of -vvv, and out of its own errors."""
        return bool(self._connection._play_context.no_log)

    @hides_output.setter
    def hides_output(self, hidden: bool) -> None:
        self._connection._play_context.no_log = hidden

    def run_command(self, command: str) -> None:
        """Runs a shell command on the host, without Python and without become."""
        self._low_level_execute_command(command, sudoable=False)

    def run_module(self, name: str, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        return dict(self._execute_module(name, arguments, task_vars=variables))

    def run_action(self, name: str, arguments: dict[str, Any], variables: dict[str, Any]) -> dict[str, Any]:
        """Runs another action plugin over this task's connection."""
        task = self._task.copy()
        task.action, task.args = name, arguments
        action = self._shared_loader_obj.action_loader.get(
            name,
            task=task,
            connection=self._connection,
            play_context=self._play_context,
            loader=self._loader,
            templar=self._templar,
            shared_loader_obj=self._shared_loader_obj,
        )
        return dict(action.run(task_vars=variables))

    def upload(self, source: str, target: str) -> str:
        """Copies a file to the host, and returns its path there."""
        return str(self._transfer_file(source, target))

    def download(self, source: str, target: str) -> None:
        self._connection.fetch_file(source, target)

    def temporary_path(self, name: str) -> str:
        """Returns a path in the task's private folder on the host, and makes that folder if necessary."""
        shell = self._connection._shell
        return str(shell.join_path(shell.tmpdir or self._make_tmp_path(), name))

    def remove_temporary_folder(self) -> None:
        self._remove_tmp_path(self._connection._shell.tmpdir)

    def forget_temporary_folder(self) -> None:
        """Keeps Ansible from trying to delete that folder when the task ends."""
        self._connection._shell.tmpdir = None


class ControllerAction(ActionPlugin):
    """An action plugin that never connects to its host."""

    _requires_connection = False


class ModuleAction(ActionPlugin, normal.ActionModule):
    """An action plugin that runs the task's module, and can start it with `_launcher.py`.

    Ansible packs the collection for each task, and Python compiles it again, which takes longer than most tasks' work.
    """

    # Set before `run` if the module's process can import the installed collection and the controller's Ansible.
    can_import_collection = False

    @property
    def _uses_launcher(self) -> bool:
        return self.can_import_collection and ".".join(release.__version__.split(".")[:2]) in LAUNCHER_VERSIONS

    # Both hooks pass their arguments on unread, since an untested version may have others.
    def _is_pipelining_enabled(self, *args: Any, **kwargs: Any) -> bool:
        return self._uses_launcher or super()._is_pipelining_enabled(*args, **kwargs)

    def _configure_module(self, *args: Any, **kwargs: Any) -> Any:
        return (_launcher_payload if self._uses_launcher else super()._configure_module)(*args, **kwargs)


def _launcher_payload(module_name: str, module_args: Any, task_vars: Any) -> Any:  # noqa: ARG001 - passed by name
    """Returns what `ActionBase._configure_module` does: the script to send to Python, and the module's path."""
    name = module_name.rpartition(".")[2]
    encoder = get_module_encoder(_SERIALIZATION_PROFILE, Direction.CONTROLLER_TO_MODULE)
    arguments = json.dumps({"ANSIBLE_MODULE_ARGS": module_args}, cls=encoder)
    # From ansible-core 2.22, a module is told which of its arguments are secrets, such as those from a vault.
    known = getattr(module_common, "_secrets", None)
    secrets = sorted(known._secret_masker.secrets_in_json(arguments)) if known else []
    call = (str(COLLECTION), str(Path(release.__file__).parents[1]), name, arguments, secrets)
    built = module_common._BuiltModule(
        b_module_data=(COLLECTION / "plugins/plugin_utils/_launcher.py").read_bytes() + f"launch{call!a}\n".encode(),
        module_style="new",
        shebang=f"#!{sys.executable}",
        serialization_profile=_SERIALIZATION_PROFILE,
    )
    return built, str(COLLECTION / f"plugins/modules/{name}.py")


class ConnectionPlugin(ConnectionBase):
    """The base class of a connection plugin that has nothing to close."""

    @abstractmethod
    def open(self) -> None:
        """Connects to the host, or raises AnsibleConnectionFailure."""

    def ensure_open(self) -> None:
        if not self._connected:
            self.open()
            self._connected = True

    def _connect(self) -> Any:
        self.ensure_open()
        return self

    def close(self) -> None:
        self._connected = False


class InventoryPlugin(BaseInventoryPlugin, Constructable):
    """The base class of an inventory plugin with the options of ansible.builtin.constructed."""

    def read_options(self, path: str) -> Mapping[Any, Any]:
        """Sets the plugin's options from an inventory source, and returns all that the file holds."""
        return dict(self._read_config_data(path))

    def construct(self, host: Host) -> None:
        """Applies the options compose, groups and keyed_groups to a host of the inventory."""
        strict = self.get_option("strict")
        self._set_composite_vars(self.get_option("compose"), host.get_vars(), host.name, strict)
        self._add_host_to_composed_groups(self.get_option("groups"), host.get_vars(), host.name, strict)
        self._add_host_to_keyed_groups(self.get_option("keyed_groups"), host.get_vars(), host.name, strict)
