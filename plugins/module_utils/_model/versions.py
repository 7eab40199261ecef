"""Which changes of version Kubernetes supports."""

from __future__ import annotations

import re
from collections.abc import Mapping

from .._core.errors import Problem, RefusalError

_VERSION = re.compile(r"([0-9]+)\.([0-9]+)(?:\.([0-9]+)(?:[+-]k3s([0-9]+))?)?")


def numbers(version: str) -> tuple[int, ...]:
    """Returns a version's major, minor, patch and k3s release numbers, as many as it has."""
    found = _VERSION.search(version)
    return tuple(int(number) for number in found.groups() if number) if found else ()


def same_minor(one: str, other: str) -> bool:
    return numbers(one)[:2] == numbers(other)[:2]


def check_upgrade(running: Mapping[str, str], target: str) -> None:
    """Refuses a downgrade, and an upgrade that skips a minor version.

    `running` gives each node's version. Only the parts that both versions have are compared.
    """
    desired = numbers(target)
    known = sorted((numbers(version), name, version) for name, version in running.items() if numbers(version))
    if not desired or not known:
        return
    newest, name, version = known[-1]
    if desired[: len(newest)] < newest[: len(desired)]:
        message = f"{name} runs {version}, and Kubernetes cannot be downgraded to {target}."
        remedy = f"Keep {version}, or restore a snapshot from before the upgrade into a new cluster."
        raise RefusalError(Problem("downgrade", message, remedy, name, found=version, needed=target))
    (major, minor, *_rest), name, version = known[0]
    if desired[:2] > (major, minor + 1):
        following = f"{major}.{minor + 1}"
        message = f"{name} runs {version}, and an upgrade to {target} would skip a minor version."
        raise RefusalError(
            Problem("skipped_minor", message, f"Upgrade to {following} first.", name, found=target, needed=following)
        )
