"""The official node images, and whether an image can be a node on this engine."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ...._core.deadline import Deadline
from ...._core.errors import KubeError, Problem
from ...engine.machine import Machine
from ..images import age_problems, entrypoint_problems

VERSION = "/kind/version"
# Newest first. One tag is published again by several kind releases, so only the digest says what it holds.
DIGESTS = {
    "1.37.0": "a1ed56cfb0e7b93589bdf97c8cd566405a265939e3620fc4f5de89adff580ae5",
    "1.36.4": "099e049362a1526b2db71494e1947aae99bd16290d7c895f2b7ea312e3cbfaed",
    "1.36.1": "3489c7674813ba5d8b1a9977baea8a6e553784dab7b84759d1014dbd78f7ebd5",
    "1.35.8": "07b2536e30b803ed61d1677a79df6115f798ce64c80f9e22f6ed45afd09323c0",
    "1.35.0": "452d707d4862f52530247495d180205e029056831160e22870e37e3f6c1ac31f",
    "1.34.11": "44e222ee2132dab25ff87301682f89eb82c7880ea3a1bf543bfe9708fd08d67d",
    "1.34.0": "7416a61b42b1662ca6ca89f02028ac133a309a2a30ba309614e8ec94d976dc5a",
    "1.33.1": "050072256b9a903bd914c0b2866828150cb229cea0efe5892e2b644d5dd3b34f",
    "1.32.2": "f226345927d7e348497136874b6d207e0b32cc52154ad8323129352923a3142f",
    "1.31.0": "53df588e04085fd41ae12de0c3fe4c72f7013bba32a20e7325357a1ac94ba865",
    "1.30.0": "047357ac0cfea04663786a612ba1eaba9702bef25227a794b52890dd8bcd692e",
}
DEFAULT_VERSION = "1.36.4"
OLDEST = (1, 24)
ENTRYPOINT = "/usr/local/bin/entrypoint"
_REMEDY = "Use a kindest/node image, or one from `kind build node-image`."


def image_for(version: str | None) -> str:
    asked = version or DEFAULT_VERSION
    for known, digest in DIGESTS.items():
        if f"{known}.".startswith(f"{asked}."):
            return f"docker.io/kindest/node:v{known}@sha256:{digest}"
    raise KubeError(
        f"No official image is known for version {asked}. The versions are {', '.join(DIGESTS)}; "
        "for any other, set image. Put the version in quotes, since YAML reads 1.30 as 1.3."
    )


def image_problems(name: str, image: Mapping[str, Any]) -> list[Problem]:
    return entrypoint_problems(name, image, "kind", ENTRYPOINT, _REMEDY)


def stored_version(machine: Machine, deadline: Deadline) -> str:
    """Returns the node's version of Kubernetes. The container may be stopped."""
    return (machine.read(VERSION, deadline) or b"").decode(errors="replace").strip()


def content_problems(name: str, probe: Machine, deadline: Deadline) -> list[Problem]:
    version = stored_version(probe, deadline)
    if not re.match(r"v[0-9]+\.[0-9]+", version):
        message = f"{name} is not a kind node image: it has no version in {VERSION}."
        return [Problem("not_a_node_image", message, _REMEDY, found=version or "nothing", needed=VERSION)]
    problems = age_problems(name, version, OLDEST)
    # Earlier images do not make the kubelet's cgroups in a private cgroup namespace on cgroup v1.
    if probe.engine.facts.cgroup_version == 1 and probe.read("/kind/bin/create-kubelet-cgroup-v2.sh", deadline) is None:
        message = f"{name} was built by kind 0.19 or earlier, and its kubelet cannot start on this cgroup v1 host."
        remedy = "Use an image built by kind 0.20 or later, or a host with cgroup v2."
        problems.append(Problem("image_cgroup", message, remedy, found="kind 0.19 or earlier", needed="kind 0.20"))
    return problems
