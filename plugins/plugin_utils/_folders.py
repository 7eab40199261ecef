"""The folder against which relative paths resolve."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleFileNotFound
from ansible.plugins.action import ActionBase

from ..module_utils._core.errors import KubeError

COLLECTION = Path(__file__).parents[2]


class UsersFolderAction(ActionBase):
    """An action that resolves paths against the user's working folder while one of the collection's playbooks runs.

    Ansible goes by the playbook's folder, which for these is inside the installed collection.
    """

    def run(self, tmp: str | None = None, task_vars: dict[str, Any] | None = None) -> Any:
        if is_our_playbook(task_vars or {}):
            # The loader is this worker process's own copy. A local connection starts modules in its base folder.
            self._loader.set_basedir(str(Path.cwd()))
            if self._connection.transport == "local":
                # A json.py of the user's would otherwise be imported in place of Python's.
                own = self._task.environment
                self._task.environment = [{"PYTHONSAFEPATH": "1"}, *(own if isinstance(own, list) else [own])]
        return super().run(tmp, task_vars)

    def _find_on_controller(self, path: str) -> str:
        """Return the full path of a file or folder, searched as the module copy would, but not in the collection."""
        ours = [(COLLECTION / name).resolve() for name in ("playbooks", "roles")]
        folders = [
            one for one in self._task.get_search_path() if not any(map(Path(one).resolve().is_relative_to, ours))
        ]
        try:
            return str(self._loader.path_dwim_relative_stack(folders, "files", path))
        except AnsibleFileNotFound as error:
            raise KubeError(f"{Path(self._loader.path_dwim(path))} is not on the controller.") from error


def is_our_playbook(task_vars: dict[str, Any]) -> bool:
    """Return whether the task is in a play of the collection's playbooks, whether run by name or imported."""
    return Path(task_vars["playbook_dir"]).resolve() == (COLLECTION / "playbooks").resolve()
