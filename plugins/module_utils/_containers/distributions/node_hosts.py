"""The host records in a node's /etc/hosts.

The engine writes that file anew at each start, so a node keeps our lines in a second file, and adds them as it boots.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from ..._core.deadline import Deadline, attempt
from ..._kube.dns.matching import Records
from ..model.record import ContainerNode, Record
from .base import Cluster

ETC_HOSTS = "/etc/hosts"
# Not comments, which Podman drops when a container leaves a network.
_BEGIN, _END = "begin.evenkeel.invalid", "end.evenkeel.invalid"
_SECTION = re.compile(rf"(?ms)^\S+\s{_BEGIN}\n(.*?)(?:^\S+\s{_END}\n|\Z)")
# Takes the second file and /etc/hosts. That is a mount, so it cannot be replaced by a rename.
SCRIPT = f"""
set -e
lines=$(sed '/{_BEGIN}/,/{_END}/d' "$2"; sed -n '/{_BEGIN}/,/{_END}/p' "$1")
printf '%s\\n' "$lines" > "$2"
"""


def is_mounted(record: Record, node: ContainerNode) -> bool:
    """Whether the node's /etc/hosts is a file of the user's, which must not be written."""
    return ETC_HOSTS in record.mount_targets(node)


def from_engine(table: str, names: Iterable[str]) -> Records:
    """Returns the addresses of those names that the engine has put into this text of /etc/hosts."""
    found = _parse(_SECTION.sub("", table))
    return {name: found[name] for name in names if name in found}


def has(cluster: Cluster, name: str, hosts: Records, deadline: Deadline, *, running: bool) -> bool:
    """Whether the node has exactly these records: for its next start and, if it is running, now."""
    machine, path = cluster.machine(name), "/".join(cluster.distribution.hosts_location)
    texts = [(machine.read(path, deadline) or b"").decode(errors="replace")]
    texts += [machine.run(["cat", ETC_HOSTS], deadline).text] if running else []
    expected = {host: addresses for host, addresses in hosts.items() if addresses}
    return all(_parse("".join(_SECTION.findall(text))) == expected for text in texts)


def write(cluster: Cluster, name: str, hosts: Records, deadline: Deadline, *, running: bool) -> None:
    """Gives the node exactly these records. One that is not running gets them at its next start."""
    machine, (folder, path) = cluster.machine(name), cluster.distribution.hosts_location
    # A node that k3d created has k3d's names there.
    others = _SECTION.sub("", (machine.read(f"{folder}/{path}", deadline) or b"").decode(errors="replace"))
    lines = "".join(f"{address} {host}\n" for host in sorted(hosts) for address in hosts[host])
    section = f"0.0.0.0 {_BEGIN}\n{lines}0.0.0.0 {_END}\n" if lines else ""
    cluster.distribution.add_hosts_at_start(machine, deadline)
    machine.put(folder, {path: (others + section).encode()}, deadline)
    if running:
        _load(cluster, name, deadline)


def before_start(cluster: Cluster, node: ContainerNode) -> None:
    """Gives the cluster's host records to a container that may be new, or may have missed a change."""
    record, deadline = cluster.record, cluster.deadline
    if not record.node_hosts:
        return
    hosts = {} if is_mounted(record, node) else record.node_hosts
    write(cluster, node.name, hosts, deadline, running=False)
    if hosts and cluster.machine(node.name).status(deadline) == "running":
        # It was paused, and does not boot. One that is crashing does.
        attempt(lambda: _load(cluster, node.name, deadline))


def _load(cluster: Cluster, name: str, deadline: Deadline) -> None:
    cluster.machine(name).shell(SCRIPT, deadline, "/".join(cluster.distribution.hosts_location), ETC_HOSTS)


def _parse(table: str) -> Records:
    found: dict[str, set[str]] = {}
    for words in (line.partition("#")[0].split() for line in table.splitlines()):
        for name in words[1:]:
            found.setdefault(name, set()).add(words[0])
    return {name: tuple(sorted(addresses)) for name, addresses in found.items()}
