"""Finds what a crash has damaged among k3s's own files: its token, certificates, kubeconfigs and datastore."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress

from ....._core.deadline import Deadline
from ....._core.errors import Problem
from ....._k3s.certificates import KUBELET_LEAVES, SERVER_LEAVES, SHARED_KEYS
from ....._k3s.paths import NODE_PASSWORD
from ....._model.damaged_data import WAL_FOLDER, damage_in_files, damage_in_line
from ....._model.damaged_files import CUT_OFF, MISSING, damage_of, is_whole_kubeconfig, key_lost, pem_damage
from ....._model.node import Role
from ....system.host import Host
from ....system.systemd import Unit, UnitState
from ...last_crash import last_crash
from ..layout import ADMIN_KUBECONFIG, MEMBER_MARKER, Layout

COPY_REMEDY = "Copy that file from another control plane, or write the cluster's token into it."
_FULL_TOKEN = re.compile(r"^K10[0-9a-f]*::[^:]*:")


def password_of(token: str) -> str:
    """Returns a token's password, which is the same in its short and its full form."""
    return _FULL_TOKEN.sub("", token.strip())


def token_damage(host: Host, layout: Layout) -> str:
    """Returns the damage of a server's token file. k3s writes the full form, and ends it with a line break."""
    text = host.read(layout.paths.token)
    if layout.role is Role.WORKER or (text is None and not host.has(MEMBER_MARKER)):
        return ""
    unfinished = text is not None and "K10".startswith(text[:3]) and not text.endswith("\n")
    return damage_of(text) or (CUT_OFF if unfinished else "")


def good_token(host: Host, layout: Layout, configured: str) -> str:
    """Returns a server's token from its file, or else from k3s's file of passwords or its settings. Empty if lost."""
    if not token_damage(host, layout):
        return (host.read(layout.paths.token) or "").strip()
    listed = re.search(r'(?m)^([^,"\n]+),server,server,', host.read(layout.paths.passwords) or "")
    password, ca = listed[1] if listed else password_of(configured), host.read(layout.paths.server_ca) or ""
    # The digest of a CA with a chain is made in another way, and the short form works too.
    if password and ca.count("-----BEGIN") == 1 and not pem_damage(ca):
        return f"K10{hashlib.sha256(ca.encode()).hexdigest()}::server:{password}"
    return password


def renewable_files(host: Host, layout: Layout) -> dict[str, str]:
    """Returns the damaged files that k3s makes anew, or takes from its datastore, if they are gone at its start."""
    agent, tls, server = f"{layout.data}/agent", f"{layout.data}/server/tls", layout.role is Role.CONTROL_PLANE
    # Only those that every release has. Any other may be missing for good.
    leaves = [name for name in SERVER_LEAVES if not name.startswith("etcd/") or host.has(layout.paths.etcd_wal)]
    needed = [f"{agent}/{name}" for name in KUBELET_LEAVES] + [f"{tls}/{name}" for name in leaves if server]
    paths = [f"{stem}.{part}" for stem in needed for part in ("crt", "key")]
    paths += [f"{tls}/{name}" for name in SHARED_KEYS if server]
    folders = (agent, tls, f"{tls}/etcd") if server else (agent,)
    texts = host.read_all(*(f"{folder}/*.{part}" for folder in folders for part in ("crt", "key")))
    found = {path: pem_damage(texts.get(path)) for path in (*paths, *texts)}
    kubeconfigs = [f"{agent}/kubelet.kubeconfig"]
    if server:
        credentials = f"{layout.data}/server/cred"
        kubeconfigs += [ADMIN_KUBECONFIG, *host.read_all(f"{credentials}/*.kubeconfig")]
        found[NODE_PASSWORD] = password_damage(host)
        passwords = host.read_all(layout.paths.passwords, f"{credentials}/ipsec.psk")
        found.update((path, damage_of(text)) for path, text in passwords.items())
    found.update((path, _kubeconfig_damage(host.read(path))) for path in kubeconfigs)
    # A node that has never worked has yet to make them.
    harmless = ("",) if host.has(MEMBER_MARKER) else ("", MISSING)
    return {path: how for path, how in found.items() if how not in harmless}


def _kubeconfig_damage(text: str | None) -> str:
    return damage_of(text) or ("" if is_whole_kubeconfig(text or "") else CUT_OFF)


def password_damage(host: Host) -> str:
    """Returns the damage of the node's password. k3s makes one of 32 hex digits, and a user may have set another."""
    text = host.read(NODE_PASSWORD)
    if text is None:
        return ""
    return damage_of(text) or (CUT_OFF if re.fullmatch(r"[0-9a-f]{1,31}", text) else "")


def lost_files(host: Host, layout: Layout, node: str, token: str) -> tuple[Problem, ...]:
    """Returns the problem of a damaged token file, unless there is a good `token`."""
    how = "" if token else token_damage(host, layout)
    return (key_lost(layout.paths.token, how, node, COPY_REMEDY),) if how else ()


def datastore_damage(host: Host, layout: Layout, state: UnitState, deadline: Deadline) -> str:
    """Returns how a server's datastore is damaged, as a clause, or "". Only a server that fails has its log read."""
    if layout.external_datastore:
        return ""
    paths = layout.paths
    on_sqlite = host.has(paths.sqlite) and not host.has(paths.etcd_wal)
    if on_sqlite and host.has(MEMBER_MARKER) and not host.path(paths.sqlite).stat().st_size:
        return f"its database {paths.sqlite} is empty"
    if not on_sqlite and (host.has(paths.etcd_wal) or host.has(MEMBER_MARKER)) and not host.has(paths.tombstone):
        how = damage_in_files(_etcd_sizes(host, layout))
        if how:
            return f"{how} (in {paths.database})"
    line, _log = last_crash(Unit(host, layout.unit), state, deadline)
    how = damage_in_line(line, embedded=True)
    return f"{how} ({line})" if how else ""


def _etcd_sizes(host: Host, layout: Layout) -> dict[str, int]:
    folder, sizes = host.path(layout.paths.etcd_wal.removesuffix(WAL_FOLDER)), {}
    for path in folder.glob("member/*/*"):
        # etcd deletes old files as it runs.
        with suppress(FileNotFoundError):
            sizes[str(path.relative_to(folder))] = path.stat().st_size
    return sizes
