"""Host paths and volumes mounted into nodes."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from .errors import KubeError
from .selectors import ALL, check_keys, parse_selector

_OPTIONS = ("ro", "rw", "z", "Z", "shared", "rshared", "slave", "rslave", "private", "rprivate", "cached", "delegated")
_VOLUME_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]+")


@dataclass(frozen=True, order=True)
class Mount:
    source: str
    target: str
    options: str = ""
    node: str = ALL

    def __str__(self) -> str:
        return ":".join(part for part in (self.source, self.target, self.options) if part)


def parse_mounts(entries: Iterable[object], *, cwd: str, home: str) -> tuple[Mount, ...]:
    mounts = set()
    for entry in entries:
        try:
            mounts.add(_from_mapping(entry if isinstance(entry, Mapping) else _as_mapping(entry), cwd, home))
        except KubeError as error:
            raise KubeError(f"The mounts entry {entry!r} is not valid: {error}") from error
    return tuple(sorted(mounts))


def _as_mapping(entry: object) -> dict[str, str]:
    parts = str(entry).strip().split(":")
    if len(parts) not in (2, 3):
        raise KubeError('write "SOURCE:TARGET[:OPTIONS]".')
    return dict(zip(("source", "target", "options"), parts))


def _from_mapping(entry: Mapping[str, Any], cwd: str, home: str) -> Mount:
    check_keys(entry, ("source", "target"), ("read_only", "options", "node"))
    source, target = str(entry["source"]), str(entry["target"])
    if not source or re.search(r"[:\x00\n]", source + target):
        raise KubeError("a path cannot be empty or hold a colon or a line break.")
    if not target.startswith("/") or not posixpath.normpath(target).strip("/"):
        raise KubeError("the target must be an absolute path other than /.")
    if source == "~" or source.startswith("~/"):
        source = home + source[1:]
    if not _VOLUME_NAME.fullmatch(source):
        source = posixpath.normpath(posixpath.join(cwd, source))
    return Mount(source, posixpath.normpath(target), _options(entry), parse_selector(entry.get("node")))


def _options(entry: Mapping[str, Any]) -> str:
    options = {option.strip() for option in str(entry.get("options") or "").split(",")} - {""}
    unknown = sorted(options.difference(_OPTIONS))
    if unknown:
        raise KubeError(f"there is no option {', '.join(unknown)}; the options are {', '.join(_OPTIONS)}.")
    if not isinstance(entry.get("read_only", False), bool):
        raise KubeError("read_only must be true or false.")
    if entry.get("read_only"):
        options.add("ro")
    if {"ro", "rw"} <= options:
        raise KubeError("it cannot be both ro and rw.")
    return ",".join(sorted(options - {"rw"}))
