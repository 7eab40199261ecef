"""Files by which the tasks of one run talk to each other. Registered results would show their secrets."""

from __future__ import annotations

import hashlib
import json
import os
import tempfile
from pathlib import Path
from typing import Any

from ansible import constants

from ...module_utils._core.codec import encode


class RunDirectory:
    """JSON values by key, in Ansible's temporary folder, which only its user can read and which Ansible deletes."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._folder = _root() / name

    @classmethod
    def unnamed(cls) -> RunDirectory:
        """Returns the directory in which hosts store their variables before their run has a name."""
        return cls("unnamed")

    def renamed(self) -> RunDirectory:
        """Moves it to a name of its own, so that the next role of the playbook starts afresh."""
        target = Path(tempfile.mkdtemp(dir=_root()))
        self._folder.replace(target)
        return RunDirectory(target.name)

    def part(self, name: str) -> RunDirectory:
        return RunDirectory(f"{self.name}/{_file_name(name)}")

    def put(self, key: str, value: object) -> None:
        if not self._folder.exists():
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        new = self._folder / f".{os.getpid()}"
        new.write_text(encode(value), encoding="utf-8")
        new.replace(self._folder / _file_name(key))

    def path(self, key: str) -> Path:
        """Returns the place for a file that is no JSON value."""
        return self._folder / _file_name(key)

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return json.loads((self._folder / _file_name(key)).read_bytes())
        except FileNotFoundError:
            return default


def _root() -> Path:
    return Path(constants.DEFAULT_LOCAL_TMP) / "evenkeel"  # type: ignore[attr-defined]


def _file_name(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:32]
