"""Printing beside Ansible's own output, and failing so that the reason appears once."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Mapping
from typing import Any

from ansible import constants
from ansible.utils.display import Display

from ...module_utils._core.terminal import without_escapes
from .._ansible_internals import UnexplainedError

# Read when Ansible's main process imports this file, because a task's process has no terminal.
IS_TERMINAL = sys.stdout.isatty() and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _callback() -> str:
    return str(constants.config.get_config_value("DEFAULT_STDOUT_CALLBACK")).rpartition(".")[2]


def prints_json() -> bool:
    return "json" in _callback()


def printable(line: str) -> str:
    """Returns the text as one line that cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in without_escapes(line))


def show_lines(lines: Iterable[str]) -> None:
    """Prints a paragraph to standard output, unless a program reads that."""
    if not prints_json():
        Display().display("\n".join(("", *map(printable, lines), "", "")))


def failed_once(result: dict[str, Any], summary: str) -> dict[str, Any]:
    """Prints a failed result's message, and fails the task with only the summary and the problems' codes.

    Ansible would print the message, the task's YAML, and then the whole result. Whoever asks for results, with -v or
    with another callback, gets the result back as it is.
    """
    if Display().verbosity or _callback() != "default":
        return result
    problems: list[Mapping[str, Any]] = result.get("problems", [])
    for problem in (problem for problem in problems if problem["severity"] == "warning"):
        Display().warning(f"{problem['message']} {problem['remedy']}")
    # A command is easier to copy from the end of a line.
    reason = without_escapes(str(result["msg"])).replace("`. ", "`.\n")
    # On standard output, where the default callback prints a task's error.
    Display().display(f"[ERROR]: {reason}", color=constants.config.get_config_value("COLOR_ERROR"))
    codes = ", ".join(dict.fromkeys(problem["code"] for problem in problems if problem["severity"] == "error"))
    raise UnexplainedError(f"{summary}{f' ({codes})' if codes else ''}.", changed=bool(result.get("changed")))
