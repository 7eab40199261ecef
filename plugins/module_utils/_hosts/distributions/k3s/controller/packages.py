"""Chooses which k3s a host gets, and from where."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ....._core.codec import Data
from ....._core.errors import Problem, RefusalError
from ....._k3s.releases import OLDEST, VERSION, lacks_gateway
from ....._model.policy import version_for_new_node
from ....._model.versions import numbers
from ....model.fleet import Fleet
from ....model.host import FleetHost
from ....plan.provider import Target, offered
from ..host.software import ARCHIVE, BINARIES

_NO_UPGRADE = "Run evenkeel.kube.upgrade, or ask for the version that runs."


def choose(host: FleetHost, fleet: Fleet) -> tuple[Data, tuple[str, ...], list[Problem]]:
    """Returns the host's package, the parts of it that the host lacks, and the problems that rule it out."""
    if host.spec is None or host.facts is None:
        return {}, (), []
    source, system, staged = host.spec.source, host.facts.system, host.facts.staged
    own = host.installation.version if host.installation and not host.is_new else ""
    running = own or version_for_new_node(_server_versions(fleet))
    problems = []
    if running and source.get("version", running) != running:
        message = f"k3s_version is {source['version']}, but {host.host if own else fleet.name} runs {running}."
        problems.append(Problem("fixed_option", message, _NO_UPGRADE, host.name))
    files = _suitable(source.get("files", {}), system.architecture, selinux=system.selinux_enforcing)
    names = BINARIES.get(system.architecture, ())
    binary = next((name for name in names if name in files), None)
    if "folder" in source and not own and names and binary is None:
        problems.append(_no_binary(host, source["folder"], names[0]))
    if own and binary and staged.get(binary, files[binary]["sha256"]) != files[binary]["sha256"]:
        message = f"{binary} in {source['folder']} is not the one that {host.host} runs."
        problems.append(Problem("fixed_option", message, _NO_UPGRADE, host.name))
    version = running or source.get("version", "")
    if binary and not own:
        built = _version_of_binary(files[binary]["path"], files[binary]["sha256"])
        if built and version and built != version:
            needs = f"{fleet.name} runs" if running else "k3s_version is"
            message = f"{binary} in {source['folder']} is k3s {built}, but {needs} {version}."
            remedy = "Put that release there." if running else "Put that release there, or leave k3s_version out."
            problems.append(Problem("airgap_incomplete", message, remedy))
        version = version or built
    problems += _age_problems(host, fleet, version or ("" if binary else source["channel"]))
    if own:
        files = {name: file for name, file in files.items() if ARCHIVE.fullmatch(name)}
    lacking = [] if own else ["k3s is missing"]
    lacking += (name for name, file in files.items() if staged.get(name) != file["sha256"])
    package = {
        **{key: source[key] for key in ("channel", "releases_url", "channels_url")},
        "architecture": system.architecture,
        "family": system.family,
        "release": system.release,
        "version": running or source.get("version", ""),
        "files": files,
        "selinux": system.selinux_enforcing and not own and not source.get("skip_selinux_rpm"),
    }
    return package, tuple(lacking), problems


def target(host: FleetHost, fleet: Fleet) -> Target:
    """Returns the version and the package that an upgrade gives this host."""
    if host.spec is None or host.facts is None or host.installation is None:
        return Target("", {}, differs=False)
    source, architecture = host.spec.source, host.facts.system.architecture
    files, names = _suitable(source.get("files", {}), architecture, selinux=False), BINARIES.get(architecture, ("k3s",))
    binary, version = next((name for name in names if name in files), None), source.get("version", "")
    if "folder" in source and binary is None:
        raise RefusalError(_no_binary(host, source["folder"], names[0]))
    if not version and binary is None:
        # A channel may have moved on since the run that is to be finished.
        version = _version_of_unfinished_upgrade(fleet) or offered(host)
    asked = bool(version or binary)
    if not asked:
        version = max((h.installation.version for h in fleet.servers or [host] if h.installation), key=numbers)
    package = {"releases_url": source["releases_url"], "architecture": architecture, "version": version, "files": files}
    if version or binary is None:
        return Target(version, package, version != host.installation.version, asked)
    return Target("", package, host.facts.staged.get(binary) != files[binary]["sha256"])


def _server_versions(fleet: Fleet) -> Iterator[str]:
    """Yields the servers' versions, from their disks and from their Nodes.

    The Nodes also tell of servers that are unreachable or not in the inventory.
    """
    yield from (host.installation.version for host in fleet.servers if host.installation)
    names = {*(host.name for host in fleet.control_planes), *(member.node for member in fleet.store.members)}
    rejoining = {host.name for host in fleet.control_planes if host.is_new}
    nodes = filter(None, (fleet.kube_node(name) for name in names - rejoining if name))
    yield from (node.version for node in nodes if VERSION.fullmatch(node.version))


def _age_problems(host: FleetHost, fleet: Fleet, version: str) -> list[Problem]:
    """Returns a problem if the version lacks the port at which we reach etcd.

    A cluster on etcd that we already manage is not refused.
    """
    if not host.is_control_plane or not numbers(version) or numbers(version) >= OLDEST:
        return []
    on_etcd = [server for server in fleet.servers if server.installation and server.installation.joined]
    restores = host.spec is not None and host.spec.source.get("restores")
    if restores or any(server.record for server in on_etcd) or not (host.is_new or on_etcd):
        return []
    return [_too_old(fleet, version)]


def check_etcd_is_reachable(fleet: Fleet) -> None:
    """Refuses a cluster on an etcd that we cannot ask, whose members would all seem to be down."""
    for found in (server.installation for server in fleet.servers):
        if found and found.joined and not found.external_datastore and lacks_gateway(found.version):
            raise RefusalError(_too_old(fleet, found.version))


def _too_old(fleet: Fleet, version: str) -> Problem:
    needed = "v{}.{}".format(*OLDEST)
    message = (
        f"{fleet.name} {'runs' if fleet.servers else 'would run'} k3s {version}, and the oldest supported is {needed}."
    )
    remedy = "Upgrade it with the tool that installed it." if fleet.servers else "Ask for a newer release."
    return Problem("k3s_too_old", message, remedy, found=version, needed=needed)


@cache
def _version_of_binary(path: str, _checksum: str) -> str:
    """Returns the version of a k3s binary without running it, or "" if it cannot be told.

    Go records the linker's flags in a binary, and k3s's hold its version. The checksum is a key for the cache.
    """
    found = re.search(rb"/pkg/version\.Version=(" + VERSION.pattern.encode() + rb")", Path(path).read_bytes())
    return found[1].decode() if found else ""


def _version_of_unfinished_upgrade(fleet: Fleet) -> str:
    """Returns the version that some hosts have staged and a server already runs, or ""."""
    staged = {host.upgrading.version for host in fleet.members if host.upgrading}
    return next(
        (h.installation.version for h in fleet.servers if h.installation and h.installation.version in staged), ""
    )


def _no_binary(host: FleetHost, folder: str, name: str) -> Problem:
    message = f"{folder} has no file named {name}, which {host.host} needs."
    return Problem("airgap_incomplete", message, "Put the release's binary there.", host.name)


def _suitable(files: Data, architecture: str, *, selinux: bool) -> dict[str, Data]:
    """Returns those files of k3s_airgap_dir that a host of this architecture needs."""
    others = [f"-{other}." for other in (*BINARIES, "arm", "s390x") if other != architecture]
    desired = (*BINARIES.get(architecture, ()), f"sha256sum-{architecture}.txt")
    return {
        name: file
        for name, file in files.items()
        if name in desired
        or (ARCHIVE.fullmatch(name) and not any(other in name for other in others))
        or (selinux and name.endswith(".rpm"))
    }
