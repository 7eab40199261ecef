"""Has Python cache the bytecode of the collection's own code on the controller.

Ansible's loader compiles every file of a collection again in each run.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

_PLUGINS = __name__.rsplit(".", 2)[0]
_OURS = (f"{_PLUGINS}.module_utils._", f"{_PLUGINS}.plugin_utils._")


class _Finder:
    """Finds our private modules for Python's own loader. Packages, which have no code to speak of, stay Ansible's."""

    @staticmethod
    def find_spec(fullname: str, path: Sequence[str] | None = None, _target: object = None) -> ModuleSpec | None:
        if not (path and fullname.startswith(_OURS)):
            return None
        file = Path(path[0], f"{fullname.rpartition('.')[2]}.py")
        return spec_from_file_location(fullname, file) if file.is_file() else None


@contextmanager
def cached_bytecode() -> Iterator[None]:
    """Applies to the imports in its block alone, since a plugin must leave Ansible's import system as it found it."""
    sys.meta_path.insert(0, _Finder)
    try:
        yield
    finally:
        sys.meta_path.remove(_Finder)
