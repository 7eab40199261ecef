"""Host paths and volumes mounted into nodes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ..._core.errors import KubeError, Problem
from ..._core.options import check_keys
from .limits import MOST_MOUNTS
from .selectors import ALL, parse_selector

PROPAGATIONS = ("shared", "rshared", "slave", "rslave", "private", "rprivate")
# A mount takes at most one of each group.
_CHOICES = (
    ("ro", "rw"),
    ("z", "Z"),
    PROPAGATIONS,
    ("cached", "delegated"),
)
_OPTIONS = tuple(option for group in _CHOICES for option in group)
# The folders that hold the programs with which a node boots, their libraries and their settings.
_BOOT_FOLDERS = re.compile(r"/etc|/usr(/local)?|(/usr(/local)?)?/(s?bin|lib(64)?(/[^/]+-linux-gnu|/systemd)?)")
_MISSING_FILE = re.compile(r"(?i)no such file|not found|shared libraries")
_VOLUME_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]+")


@dataclass(frozen=True, order=True)
class Mount:
    """A path or a volume that is mounted into the nodes that `node` selects."""

    source: str
    target: str
    options: str = ""
    node: str = ALL

    @property
    def is_path(self) -> bool:
        """Whether its source is a path of the engine's host, as opposed to a volume."""
        return self.source.startswith("/")

    @property
    def read_only(self) -> bool:
        return "ro" in self.options.split(",")

    def __str__(self) -> str:
        return ":".join(part for part in (self.source, self.target, self.options) if part)


def parse_mounts(entries: Iterable[object], *, cwd: str, home: str) -> tuple[Mount, ...]:
    """Parses the option `mounts`. Relative sources start at `cwd`."""
    mounts = set()
    for entry in entries:
        try:
            mounts.add(_from_mapping(entry if isinstance(entry, Mapping) else _as_mapping(entry), cwd, home))
        except KubeError as error:
            raise KubeError(f"The mounts entry {entry!r} is not valid: {error}") from error
    return checked_mounts(mounts)


def checked_mounts(given: Iterable[Mount]) -> tuple[Mount, ...]:
    """Returns the mounts in order, or fails if there are too many or two have one target on a node."""
    mounts = sorted(set(given))
    check_mount_count(len(mounts))
    by_place = {(mount.target, mount.node): mount for mount in mounts}
    for one in mounts:
        for other in (by_place[one.target, one.node], by_place.get((one.target, ALL), one)):
            if other is not one:
                pair = " and ".join(f"{mount} (node: {mount.node})" for mount in sorted((one, other)))
                raise KubeError(f"The mounts {pair} both want {one.target}.")
    return tuple(mounts)


def hiding_problems(node: str, mounts: Iterable[Mount], last_line: str) -> list[Problem]:
    """Returns a problem for each mount of a node that does not boot, if it covers files that the node boots with.

    Such a mount is not refused beforehand, since its source may hold all that the node needs. For the same reason it
    is not blamed if the node's `last_line` is about something other than a missing file.
    """
    remedy = "Mount it at another path, or mount single files, and run the task again."
    return [
        Problem("mount_hides_files", f"The mount {mount} hides {mount.target} of the image on {node}.", remedy, node)
        for mount in mounts
        if _BOOT_FOLDERS.fullmatch(mount.target) and (not last_line.strip() or _MISSING_FILE.search(last_line))
    ]


def check_mount_count(count: int) -> None:
    if count > MOST_MOUNTS:
        raise KubeError(f"At most {MOST_MOUNTS} mounts can be given.")


def _as_mapping(entry: object) -> dict[str, str]:
    parts = str(entry).strip().split(":")
    if len(parts) not in (2, 3):
        raise KubeError('write "SOURCE:TARGET[:OPTIONS]".')
    return dict(zip(("source", "target", "options"), parts))


def _from_mapping(entry: Mapping[str, Any], cwd: str, home: str) -> Mount:
    check_keys(entry, ("source", "target"), ("read_only", "options", "node"))
    source, target = entry["source"], entry["target"]
    if not isinstance(source, str) or not isinstance(target, str):
        raise KubeError("the source and the target must be text.")
    if not source or re.search(r"[:\x00\n]", source + target):
        raise KubeError("a path cannot be empty or hold a colon or a line break.")
    if not target.startswith("/") or not posixpath.normpath(target).strip("/"):
        raise KubeError("the target must be an absolute path other than /.")
    if not _VOLUME_NAME.fullmatch(source):
        source = absolute(source, cwd, home)
    return Mount(source, _normal(target), _options(entry), parse_selector(entry.get("node")))


def absolute(path: str, cwd: str, home: str) -> str:
    """Returns a path made absolute, with ~ expanded."""
    if path == "~" or path.startswith("~/"):
        path = home + path[1:]
    elif path.startswith("~"):
        raise KubeError(f"write another user's home in full, not as {path}.")
    return _normal(posixpath.join(cwd, path))


def _normal(path: str) -> str:
    # normpath keeps a leading pair of slashes.
    return posixpath.normpath(path).replace("//", "/")


def _options(entry: Mapping[str, Any]) -> str:
    given = entry.get("options") or ""
    text = ",".join(map(str, given)) if isinstance(given, list) else str(given)
    options = {option.strip() for option in text.split(",")} - {""}
    unknown = sorted(options.difference(_OPTIONS))
    if unknown:
        raise KubeError(f"there is no option {', '.join(unknown)}; the options are {', '.join(_OPTIONS)}.")
    if not isinstance(entry.get("read_only", False), bool):
        raise KubeError("read_only must be true or false.")
    if entry.get("read_only"):
        options.add("ro")
    for group in _CHOICES:
        chosen = [option for option in group if option in options]
        if len(chosen) > 1:
            raise KubeError(f"it cannot be both {chosen[0]} and {chosen[1]}.")
    return ",".join(sorted(options - {"rw"}))
