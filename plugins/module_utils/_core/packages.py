"""Checking for the Python packages that only some tasks need."""

from __future__ import annotations

import sys
from importlib import import_module

from .errors import refusal


def require(module: str, package: str | None = None) -> None:
    """Refuses the task unless the module can be imported. `package` is its name for pip, if that differs."""
    name, python = package or module, sys.executable
    missing = f"The Python package {name} is not installed for {python}."
    remedy = f"Run `{python} -m pip install {name}`, or set ansible_python_interpreter to a Python that has it."
    try:
        imported = import_module(module)
    except Exception as error:
        absent = isinstance(error, ModuleNotFoundError) and error.name == module
        broken = f"The Python package {name} cannot be imported by {python}: {str(error).rstrip('.')}."
        raise refusal("missing_package", missing if absent else broken, remedy) from error
    # Any folder of that name on the path imports as an empty package.
    if getattr(imported, "__file__", None) is None:
        raise refusal("missing_package", missing, remedy)
