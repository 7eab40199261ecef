"""The containerd patches of a kind config."""

from __future__ import annotations

from ...._core.deadline import Deadline
from ...._core.errors import KubeError, refusal
from ...._core.packages import require
from ...engine.machine import Machine
from ...model.config import Section
from .patches import at, merged, operated
from .registries import FOLDER

MERGES = "containerdConfigPatches"
OPERATIONS = "containerdConfigPatchesJSON6902"
_DONE = "evenkeel-patched"
_CRI = "io.containerd.grpc.v1.cri"


def uses_old_registries(section: Section) -> bool:
    """Mirrors or TLS in containerd's own file, as many configs still have them."""
    tables = [
        at(at(patch, "plugins").get(_CRI), "registry") for patch in section.get(MERGES, ()) if _has_plugins(patch)
    ]
    hosts = [host for table in tables if isinstance(at(table, "configs"), dict) for host in table["configs"].values()]
    return any(at(table, "mirrors") for table in tables) or any(at(host, "tls") for host in hosts)


def _has_plugins(patch: Section) -> bool:
    return isinstance(patch.get("plugins"), dict)


def patched(text: str, section: Section) -> str:
    require("tomlkit")
    import tomlkit

    document = tomlkit.parse(text).unwrap()
    version = document.get("version")
    if uses_old_registries(section):
        # containerd's CRI does not start with both, and some images and releases have a config_path by default.
        document = merged(document, {"plugins": {_CRI: {"registry": {"config_path": ""}}}})
    for patch in section.get(MERGES, ()):
        if patch.get("version", version) == version:
            document = merged(document, patch)
    for index, operations in enumerate(section.get(OPERATIONS, ())):
        document = operated(document, operations, f"{OPERATIONS}[{index}]")
    try:
        return tomlkit.dumps(document)
    except (TypeError, ValueError) as error:
        raise refusal("bad_patch", f"The config's {OPERATIONS} sets a null, which TOML lacks.", "Remove it.") from error


def patch(machine: Machine, section: Section, deadline: Deadline) -> bool:
    """Works on a container that has never started. Returns whether there was anything to do."""
    if not (MERGES in section or OPERATIONS in section) or machine.has(f"{FOLDER}/{_DONE}", deadline):
        return False
    text = machine.read(f"{FOLDER}/config.toml", deadline)
    if text is None:
        raise KubeError(f"{machine.name} has no {FOLDER}/config.toml to patch.")
    machine.put(FOLDER, {"config.toml": patched(text.decode(), section).encode(), _DONE: b""}, deadline)
    return True


def catch_up(machine: Machine, section: Section, deadline: Deadline) -> None:
    """For a run that was cut short between creating the container and patching it."""
    if patch(machine, section, deadline):
        machine.run(["systemctl", "restart", "containerd"], deadline)
