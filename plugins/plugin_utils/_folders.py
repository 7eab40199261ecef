"""The folder against which relative paths resolve."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleFileNotFound

from ..module_utils._core.errors import KubeError
from ._ansible_internals import COLLECTION, ActionPlugin


class UsersFolderAction(ActionPlugin):
    """An action that resolves paths against the user's working folder while one of the collection's playbooks runs.

    Ansible goes by the playbook's folder, which for these is inside the installed collection.
    """

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        if is_our_playbook(task_vars or {}):
            # The loader is this worker process's own copy. A local connection starts modules in its base folder.
            self.loader.set_basedir(str(Path.cwd()))
            if self.is_local:
                # A json.py of the user's would otherwise be imported in place of Python's.
                own = self.task.environment
                self.task.environment = [{"PYTHONSAFEPATH": "1"}, *(own if isinstance(own, list) else [own])]
        return super().run(tmp, task_vars)

    def find_on_controller(self, path: str) -> str:
        """Return the full path of a file or folder, searched as the module copy would, but not in the collection."""
        folders = [one for one in self.task.get_search_path() if not is_ours(one)]
        try:
            return str(self.loader.path_dwim_relative_stack(folders, "files", path))
        except AnsibleFileNotFound as error:
            raise KubeError(f"{Path(self.loader.path_dwim(path))} is not on the controller.") from error


def is_ours(path: str) -> bool:
    """Return whether a path is among the collection's playbooks or roles."""
    return any(Path(path).resolve().is_relative_to((COLLECTION / name).resolve()) for name in ("playbooks", "roles"))


def is_our_playbook(task_vars: dict[str, Any]) -> bool:
    """Return whether the task is in a play of the collection's playbooks, whether run by name or imported."""
    return Path(task_vars["playbook_dir"]).resolve() == (COLLECTION / "playbooks").resolve()
