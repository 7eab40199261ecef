"""Which changes of version Kubernetes supports."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from .._core.errors import Problem, RefusalError

_VERSION = re.compile(r"([0-9]+)\.([0-9]+)(?:\.([0-9]+)(?:[+-]k3s([0-9]+))?)?")

ETCD_TOO_OLD = "etcd_too_old"


class _EtcdChange(NamedTuple):
    """A new minor version of etcd, which only late patch releases of the one before can safely be upgraded to."""

    # The first releases that bring it. None if no release of kubeadm's has the needed version.
    k3s: tuple[int, ...]
    kubeadm: tuple[int, ...] | None
    needed: str
    # A release of k3s that has the needed version.
    through: str
    harm: str
    # The smallest cluster that it can harm.
    members: int


_ETCD_CHANGES = (
    _EtcdChange((1, 33, 13), None, "3.5.26", "v1.33.7+k3s3", "members that were once removed may come back", 1),
    _EtcdChange((1, 37), (1, 37), "3.6.11", "v1.36.2+k3s1", "old and new members may not work together", 2),
)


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


def check_etcd_upgrade(etcd_versions: Iterable[str], target: str) -> None:
    """Refuses an upgrade to a release whose etcd cannot safely follow the one that the members run.

    `etcd_versions` has an entry for each member, which is empty if its version is not known.
    """
    versions, is_k3s = list(etcd_versions), "k3s" in target
    known = sorted(filter(numbers, versions), key=numbers)
    for change in _ETCD_CHANGES if known else ():
        first = change.k3s if is_k3s else change.kubeadm
        # Once a member has the new minor version, the only way is forward.
        behind = numbers(known[0]) < numbers(change.needed) and same_minor(known[-1], change.needed)
        if behind and first and numbers(target) >= first and len(versions) >= change.members:
            message = (
                f"The cluster runs etcd {known[0]}, and {target} has its next minor version. "
                f"After an upgrade from before etcd {change.needed}, {change.harm}."
            )
            through = change.through if is_k3s else f"a patch release that has etcd {change.needed} or later"
            remedy = f"Upgrade to {through} first or, to take that risk, add {ETCD_TOO_OLD} to ignore_problems."
            raise RefusalError(Problem("etcd_too_old", message, remedy, found=known[0], needed=change.needed))
