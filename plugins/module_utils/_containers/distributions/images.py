"""Checks on a node image that hold for every distribution."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ..._core.errors import Problem
from ..._model.versions import numbers

_FIRST_REFUSING_CGROUP_V1 = (1, 35)


def refuses_cgroup_v1(version: str) -> bool:
    """Whether the kubelet of this version runs on cgroup v1 only when it is told to."""
    return numbers(version) >= _FIRST_REFUSING_CGROUP_V1


def entrypoint_problems(name: str, image: Mapping[str, Any], kind: str, needed: str, remedy: str) -> list[Problem]:
    entrypoint = ((image.get("Config") or {}).get("Entrypoint") or ["none"])[0]
    if entrypoint == needed:
        return []
    message = f"{name} is not a {kind} node image: its entrypoint is {entrypoint}, not {needed}."
    return [Problem("not_a_node_image", message, remedy, found=entrypoint, needed=needed)]


def tag_problems(name: str, oldest: tuple[int, int]) -> list[Problem]:
    """Judges an image that has not been pulled by its tag, if that has the form of an official one."""
    found = re.search(r"(?:\bkindest/node:|:(?=[^:/@]*-k3s[0-9]))(v[0-9]+\.[0-9]+\.[0-9]+)", name)
    return age_problems(name, found[1], oldest) if found else []


def age_problems(name: str, version: str, oldest: tuple[int, int]) -> list[Problem]:
    if numbers(version) >= oldest:
        return []
    needed = "v{}.{}".format(*oldest)
    message = f"{name} has Kubernetes {version}, and the oldest supported is {needed}."
    return [Problem("image_too_old", message, "Use a newer image.", found=version, needed=needed)]
