"""Repairing a k3s node's files. Ours are written again. k3s's are set aside, and its next start makes them."""

from __future__ import annotations

from ...._core.errors import refusal
from ...._core.yaml_reader import load_documents
from ...._k3s.certificates import with_related_files
from ...._model.damaged_files import ends_a_line, state_of
from ...._model.datastore import SQLITE
from ...._model.node import Role
from ...engine.api_objects import parse_container
from ...engine.files import read_all
from ...model.record import ContainerNode
from ..base import Cluster
from ..node_files import from_other_control_planes, set_aside
from . import damage, joining
from . import node as k3s_node
from .damage import JOIN_FILE, SETTINGS_FILE, SHARED
from .entrypoint import DATA, REPAIRING


def repair(cluster: Cluster, node: ContainerNode) -> None:
    """Repairs a node that is stopped or keeps crashing, and leaves it stopped."""
    machine, record, deadline = cluster.machine(node.name), cluster.record, cluster.deadline
    machine.stop(deadline, grace=0)
    found = read_all(machine, damage.file_paths(node), deadline)
    container = parse_container(machine.inspect(deadline) or {}, node.role)
    paths = {file.path for file in damage.damaged_files(record, node, container, found)}
    if not paths:
        return
    # Read first, since setting the node's files aside may take the last copy.
    token = _token(cluster, node) if JOIN_FILE in paths else ""
    copies = from_other_control_planes(cluster, node, [path for path in SHARED if path in paths])
    if DATA.token in paths and JOIN_FILE not in paths and not container.ours:
        copies[DATA.token] = f"{_token(cluster, node)}\n".encode()
    # The engine cannot delete a file, so the container runs without k3s meanwhile. This also writes its entrypoint.
    k3s_node.hold(machine, deadline, REPAIRING)
    try:
        set_aside(
            machine, f"{DATA.root}/evenkeel", with_related_files(paths - {k3s_node.K3D_ENTRYPOINT}, DATA.root), deadline
        )
        for path, content in copies.items():
            machine.write(path, content, deadline, "644" if path.endswith(".crt") else "600")
        if SETTINGS_FILE in paths:
            k3s_node.write_settings(cluster, node)
        if JOIN_FILE in paths:
            alone = node.is_control_plane and record.datastore == SQLITE
            server = {} if alone else {"server": joining.server_url(record, record.control_plane_members[0])}
            k3s_node.write_join(machine, {**server, "token": token}, deadline)
    finally:
        machine.stop(deadline, grace=0)
        k3s_node.release(machine, deadline)


def _token(cluster: Cluster, node: ContainerNode) -> str:
    """Returns the node's token from the first whole file that has it: k3s's on a server, or ours on any node."""
    record = cluster.record
    chosen = record.settings_of(Role.CONTROL_PLANE)
    if chosen.get("agent-token") and not node.is_control_plane:
        return str(chosen["agent-token"])
    holders = record.control_plane_members if chosen.get("agent-token") else record.members
    places = [(one, DATA.token) for one in record.control_plane_members] + [(one, JOIN_FILE) for one in holders]
    for holder, path in places:
        content = cluster.machine(holder.name).read(path, cluster.deadline)
        if content and not state_of(content, ends_a_line):
            token = content.decode().strip() if path == DATA.token else load_documents(content, path)[0].get("token")
            if token:
                return str(token)
    if chosen.get("token"):
        return str(chosen["token"])
    raise refusal(
        "key_lost",
        f"No node of {record.name} has a whole copy of its token, without which k3s cannot read its keys.",
        f"Write the token to {DATA.token} on a server, or restore a snapshot: run snapshot with state: restored.",
        node.name,
    )
