"""Importing from a module's payload, which is a zip file of sources."""

from __future__ import annotations

import sys
from zipimport import zipimporter


class _Importer(zipimporter):
    def get_filename(self, fullname: str) -> str:
        """Returns a module's path without compiling it. Python's importer compiles it for this, and again to run it."""
        stem = f"{self.archive}/{self.prefix}{fullname.rpartition('.')[2]}"
        return f"{stem}/__init__.py" if self.is_package(fullname) else f"{stem}.py"


def compile_once() -> None:
    """Has the packages that are imported from now on compile each of their modules only once."""
    sys.path_hooks.insert(0, _Importer)
