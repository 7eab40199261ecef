"""containerd's config.toml on a kind node, and the config's patches to it."""

from __future__ import annotations

from typing import Any

from ...._core.deadline import Deadline
from ...._core.errors import KubeError, refusal
from ...._core.packages import require
from ...engine.machine import Machine
from ...model.config import Section
from .patches import at, merged, operated

FOLDER = "/etc/containerd"
CONFIG = f"{FOLDER}/config.toml"
MERGES = "containerdConfigPatches"
OPERATIONS = "containerdConfigPatchesJSON6902"
_DONE = "evenkeel-patched"
_CRI = "io.containerd.grpc.v1.cri"


def parse_toml(text: str, what: str) -> dict[str, Any]:
    require("tomlkit")
    import tomlkit
    from tomlkit.exceptions import TOMLKitError

    try:
        return tomlkit.parse(text).unwrap()
    except (TOMLKitError, RecursionError) as error:
        # Not the error's own text, which may quote a password.
        where = f" at line {error.line}" if hasattr(error, "line") else ": it has a key twice, or is nested too deep"
        raise KubeError(f"{what} is not valid TOML{where}.") from None


def dump_toml(document: dict[str, Any]) -> str:
    import tomlkit

    return tomlkit.dumps(document)


def uses_old_registries(section: Section) -> bool:
    """Whether the patches set registry mirrors or TLS in config.toml itself, as many configs still do."""
    tables = [
        at(at(patch, "plugins").get(_CRI), "registry") for patch in section.get(MERGES, ()) if _has_plugins(patch)
    ]
    hosts = [host for table in tables if isinstance(at(table, "configs"), dict) for host in table["configs"].values()]
    return any(at(table, "mirrors") for table in tables) or any(at(host, "tls") for host in hosts)


def _has_plugins(patch: Section) -> bool:
    return isinstance(patch.get("plugins"), dict)


def patched(text: str, section: Section) -> str:
    document = parse_toml(text, f"The image's {CONFIG}")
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
        return dump_toml(document)
    except (TypeError, ValueError) as error:
        raise refusal("bad_patch", f"The config's {OPERATIONS} sets a null, which TOML lacks.", "Remove it.") from error


def patch(machine: Machine, section: Section, deadline: Deadline) -> bool:
    """Applies the patches once, also to a container that has never started. Returns whether it did."""
    if not (MERGES in section or OPERATIONS in section) or machine.has(f"{FOLDER}/{_DONE}", deadline):
        return False
    text = machine.read(CONFIG, deadline)
    if text is None:
        raise KubeError(f"{machine.name} has no {CONFIG} to patch.")
    machine.put(FOLDER, {"config.toml": patched(text.decode(), section).encode(), _DONE: b""}, deadline)
    return True


def patch_running(machine: Machine, section: Section, deadline: Deadline) -> None:
    """Patches and restarts containerd on a node whose run was cut short between creating and patching it."""
    if patch(machine, section, deadline):
        machine.run(["systemctl", "restart", "containerd"], deadline)
