"""Python packages that are only needed by some tasks."""

from __future__ import annotations

import sys
from importlib.util import find_spec

from .._plan.errors import refusal


def require(module: str, package: str | None = None) -> None:
    if find_spec(module) is None:
        name = package or module
        raise refusal(
            "missing_package",
            f"The Python package {name} is not installed for {sys.executable}.",
            f"Run `{sys.executable} -m pip install {name}`, or set ansible_python_interpreter to a Python that has it.",
        )
