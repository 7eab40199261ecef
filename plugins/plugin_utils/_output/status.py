"""The table of the playbook status: a line for each cluster and each node, and then the cluster's problems."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

Cluster = Mapping[str, Any]

# The problems of a host that a fleet does not list among its nodes, and what each says about it.
_HOST_STATES = {"host_unreachable": "unreachable", "node_missing": "missing", "other_cluster": "other cluster"}


def table(clusters: Sequence[Cluster]) -> Iterator[str]:
    """Yields the lines for clusters as results describe them, each with its `problems`."""
    if not clusters:
        yield "There are no clusters."
        return
    heading = ("NAME", "TYPE", "STATUS", "VERSION", "ADDRESS")
    rows = [heading, *(row for cluster in clusters for row in _rows(cluster))]
    widths = [max(len(cell or "-") for cell in column) for column in zip(*rows)]
    for row in rows:
        yield "  ".join((cell or "-").ljust(width) for cell, width in zip(row, widths)).rstrip()
    for cluster in (cluster for cluster in clusters if cluster["problems"]):
        yield ""
        for problem in cluster["problems"]:
            yield f"{cluster['name']}: {problem['message']} {problem['remedy']} ({problem['code']})"


def _rows(cluster: Cluster) -> Iterator[tuple[str, str, str, str, str]]:
    nodes, state = cluster["nodes"], cluster["state"]
    if state in ("started", "partial"):
        state = "healthy" if cluster["healthy"] else "unhealthy"
    versions = ",".join(sorted({node["version"] for node in nodes if node["version"]}))
    yield cluster["name"], cluster["distribution"] if state != "absent" else "", state, versions, cluster["api_url"]
    hosts = {one["node"]: _HOST_STATES[one["code"]] for one in cluster["problems"] if one["code"] in _HOST_STATES}
    for node in nodes:
        running = node["state"] in ("started", None)
        own = hosts.pop(node["name"], None) or (
            ("ready" if node["ready"] else "not ready") if running else node["state"]
        )
        yield f"  {node['name']}", node["role"].replace("_", " "), own, node["version"], node["address"]
    yield from ((f"  {name}", "", own, "", "") for name, own in hosts.items() if name)
