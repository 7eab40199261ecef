"""Finding the paths that would be written into the installed collection, where a reinstall deletes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path

from .._ansible_internals import COLLECTION
from .inventory import Host
from .names import Target, is_read

_KUBECONFIGS = ("kubeconfig", "controller_kubeconfig")
_OF_A_CLUSTER = (*_KUBECONFIGS, "mounts", "upgrade_snapshots", "config", "k3d_config")
# The options, without their prefix, by which each playbook writes files.
_WRITTEN = {
    **dict.fromkeys(("up", "start", "restart", "site"), _OF_A_CLUSTER),
    **dict.fromkeys(("reboot", "remove_node"), _KUBECONFIGS),
    "upgrade": (*_OF_A_CLUSTER, "snapshot"),
    "molecule_create": (*_OF_A_CLUSTER, "cluster_options"),
    "backup": ("snapshot",),
    "diagnose": ("dest",),
}
# The keys that hold a path, among the options and in a config of kind or k3d.
_PATH_KEYS = (*_KUBECONFIGS, "upgrade_snapshots", "snapshot", "dest", "source", "hostPath")
_MOUNT_KEYS = ("mounts", "volume")


def written_into_collection(playbook: str, host: Host, target: Target, *, in_fleet: bool = False) -> Iterator[str]:
    """Yield a fault for each such path, as when a variable is built from playbook_dir."""
    options = _KUBECONFIGS if playbook == "restore" and in_fleet else _WRITTEN.get(playbook, ())
    names = {f"{prefix}_{option}": option for prefix in ("evenkeel", target.distribution) for option in options}
    names = {name: option for name, option in names.items() if is_read(name, target)}
    if "kubeconfig" in options and target.on_hosts and host.is_for_k3s_ansible:
        names["kubeconfig"] = "kubeconfig"
    for name, option in names.items():
        for path in filter(_starts_at_our_playbooks, _paths(option, host.value(name))):
            yield (
                f"{name} has the path {path}, which is in the installed collection, where a reinstall deletes it. "
                "In the collection's playbooks, playbook_dir is their own folder. Build the path from inventory_dir, "
                "or give it relative to the folder in which you run ansible-playbook."
            )


def _paths(key: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for inner, entry in value.items():
            yield from _paths(inner, entry)
    elif isinstance(value, list):
        for entry in value:
            yield from _paths(key, entry)
    elif isinstance(value, str) and key in _MOUNT_KEYS:
        yield from (mount.partition(":")[0].strip() for mount in value.split(","))
    elif isinstance(value, str) and key in _PATH_KEYS:
        yield value.strip()


def _starts_at_our_playbooks(text: str) -> bool:
    """Return whether a path goes through the collection's playbooks, even as playbook_dir/../backups does."""
    ours, path = (COLLECTION / "playbooks").resolve(), Path(text).absolute()
    return any(folder.resolve() == ours for folder in (path, *path.parents))
