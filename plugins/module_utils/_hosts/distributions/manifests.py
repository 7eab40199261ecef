"""Turns a manifest into objects with the distribution's kubectl, since hosts have no YAML parser."""

from __future__ import annotations

import json
from collections.abc import Sequence

from ..._core.deadline import Deadline
from ..._kube.api import Object
from ..system.host import Host


def parse_manifest(host: Host, kubectl: Sequence[str], text: str, deadline: Deadline) -> list[Object]:
    """Returns the manifest's objects. Those of a kind that the cluster does not know are left out."""
    argv = [*kubectl, "create", "--dry-run=client", "--validate=false", "--output=json", "--filename=-"]
    rest = host.run(argv, deadline, text.encode(), check=False).text.strip() if text else ""
    objects = []
    while rest.startswith("{"):
        item, end = json.JSONDecoder().raw_decode(rest)
        objects += item.get("items", [item])
        rest = rest[end:].lstrip()
    return objects
