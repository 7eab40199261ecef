"""Reads and writes the files that we give k3s, and keeps a copy of each, from which a damaged one comes back.

Until then it is read from the copy: without its settings, k3s's data folder and the node's name would be unknown.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from ....._k3s.paths import CONFIG_FOLDER
from ....._model.damaged_files import damage_of
from ....system.host import Host
from ....system.systemd import UNITS

# In a folder that k3s's own uninstall script deletes, so that nothing comes back after that.
COPIES = f"{CONFIG_FOLDER}/evenkeel-copies.json"


class OwnFiles:
    def __init__(self, host: Host) -> None:
        self._host = host

    def damaged(self) -> dict[str, str]:
        """Returns the damage of each file that has any, by path."""
        copies = {path: copy for path, copy in self._copies().items() if self._may_restore(path)}
        return {path: how for path, copy in copies.items() if (how := damage_of(self._host.read(path), copy))}

    def read_all(self, *patterns: str) -> dict[str, str]:
        """Returns the text, by path, of the files that match these patterns, with the copies of damaged ones."""
        copies = self._copies()
        matching = (path for path in self.damaged() if any(fnmatchcase(path, pattern) for pattern in patterns))
        return {**self._host.read_all(*patterns), **{path: copies[path] for path in matching}}

    def read(self, path: str) -> str:
        return self.read_all(path).get(path, "")

    def write(self, contents: Mapping[str, str]) -> None:
        """Writes the files that differ, and deletes those with no text."""
        # Manifests may be large, and are written again without a restart.
        self._save(
            {**self._copies(), **{path: text for path, text in contents.items() if "/server/manifests/" not in path}}
        )
        for path, text in contents.items():
            if not text:
                self._host.remove(path)
            elif self._host.read(path) != text:
                self._host.write(path, text, 0o644 if path.startswith(UNITS) else 0o600)

    def restore(self) -> bool:
        """Replaces the damaged files with their copies, and returns whether there were any."""
        copies, damaged = self._copies(), self.damaged()
        self.write({path: copies[path] for path in damaged})
        return bool(damaged)

    def uncopied(self, paths: Iterable[str]) -> dict[str, str]:
        """Returns the whole files among these that an earlier release has written, or that a user has edited."""
        copies, damaged = self._copies(), self.damaged()
        texts = ((path, self._host.read(path) or "") for path in paths if path not in damaged)
        return {path: text for path, text in texts if text.endswith("\n") and text != copies.get(path)}

    def disown(self, path: str) -> None:
        """Leaves a file to the user, who may then empty or delete it."""
        self._save({**self._copies(), path: ""})

    def _may_restore(self, path: str) -> bool:
        """Returns False for a unit that is masked, or that is gone and so may have been replaced by another tool."""
        return self._host.path(path).is_file() or not (self._host.has(path) or path.endswith(".service"))

    def _copies(self) -> dict[str, str]:
        try:
            return dict(json.loads(self._host.read(COPIES) or "{}"))
        except (ValueError, TypeError):
            return {}

    def _save(self, copies: Mapping[str, str]) -> None:
        kept = {path: text for path, text in copies.items() if text}
        if kept != self._copies():
            self._host.write(COPIES, json.dumps(kept, indent=1))
