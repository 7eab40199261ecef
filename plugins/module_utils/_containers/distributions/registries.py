"""Giving a node container its mirrors, credentials and certificates."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..._core.deadline import Deadline
from ..._core.errors import refusal
from ..._registries import mirrors
from ..._registries.mirrors import Sources
from ..engine.machine import Machine
from .base import Distribution

# Says what the node was last given. It is written last, so a run that was cut short is repeated.
_RECEIPT = "evenkeel/registries.json"


def last_written(machine: Machine, distribution: Distribution, deadline: Deadline) -> Mapping[str, Any]:
    """Returns what `configure` stored on the node about its last write, or nothing."""
    with suppress(ValueError):
        return dict(json.loads(machine.read(f"{distribution.registries_folder}/{_RECEIPT}", deadline) or b"{}"))
    return {}


def configure(machine: Machine, distribution: Distribution, sources: Sources, deadline: Deadline) -> None:
    """Writes the node's registry files unless it already has them.

    A k3s node, which reads them at its start, may be stopped. A kind node must be running, and its pods keep running.
    """
    before, fingerprint = last_written(machine, distribution, deadline), mirrors.fingerprint(sources)
    if before.get("fingerprint", "") == fingerprint:
        return
    for path in mirrors.node_paths(sources):
        if not machine.has(path, deadline):
            message = f"registries names the file {path}, which {machine.name} does not have."
            raise refusal("registry_file", message, "Mount it, or give its text as ca, cert or key.", machine.name)
    after = {"fingerprint": fingerprint, **distribution.write_registries(machine, sources, before, deadline)}
    machine.put(distribution.registries_folder, {_RECEIPT: json.dumps(after).encode()}, deadline)
