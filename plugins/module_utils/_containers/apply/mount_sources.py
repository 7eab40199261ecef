"""Refusing mounts whose sources are missing, and making the folders of new writable ones."""

from __future__ import annotations

import os
from pathlib import Path

from ..._core.errors import Problem, RefusalError, refusal
from ..distributions.base import Cluster
from ..engine import bind_mounts
from ..model.observed import Observed
from ..plan import mount_sources
from ..plan.steps import Plan


def folders_to_make(cluster: Cluster, plan: Plan, observed: Observed) -> list[str]:
    """Returns the missing sources that are to be made, and refuses all other missing ones."""
    problems = mount_sources.blocking(plan, observed)
    mounts, used = mount_sources.to_check(plan, cluster.record, observed), mount_sources.in_use(observed)
    writable, users = {m.source for m, _name in mounts if not m.read_only}, {m.source: name for m, name in mounts[::-1]}
    folders = []
    for path in _missing(cluster, list(users)):
        if path in used:
            problems.append(mount_sources.missing_problem(path, users[path]))
        elif path not in writable:
            message = f"{path}, which is to be mounted read-only, does not exist where the engine runs."
            problems.append(Problem("missing_mount", message, "Create it, or correct the path."))
        elif reason := _why_not_made(path, cluster):
            message = f"{path}, which is to be mounted, does not exist where the engine runs, and {reason}."
            problems.append(Problem("missing_mount", message, "Create it there, or correct the path."))
        else:
            folders.append(path)
    if problems:
        raise RefusalError(*problems)
    return folders


def make_folder(cluster: Cluster, path: str) -> None:
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise refusal("missing_mount", f"{path} cannot be made: {error.strerror}.", "Create it yourself.") from error
    if _missing(cluster, [path]):
        Path(path).rmdir()
        message = f"{path} is to be mounted, and the engine does not see this machine's files there."
        raise refusal("missing_mount", message, "Share that folder with the engine, or create it where that runs.")


def _missing(cluster: Cluster, paths: list[str]) -> list[str]:
    return bind_mounts.missing(cluster.engine, paths, cluster.record.name, cluster.record.image, cluster.deadline)


def _why_not_made(path: str, cluster: Cluster) -> str:
    """Returns why this task cannot make the folder, or nothing if it can."""
    facts = cluster.engine.facts
    if facts.host and not facts.local:
        return f"this task cannot make a folder on {facts.host}"
    nearest = next(candidate for candidate in (Path(path), *Path(path).parents) if os.path.lexists(candidate))
    if nearest.is_symlink() and not os.path.exists(nearest):  # noqa: PTH110 - Path's raises where it may not look
        return f"{nearest} is a link to nothing"
    if nearest == Path(path):
        return "the engine does not see this machine's"
    if not (os.access(nearest, os.W_OK | os.X_OK) and nearest.is_dir()):
        return f"this user cannot make a folder in {nearest}"
    return ""
