"""The kubeconfig_copy action: keeps the controller's kubeconfig of a cluster on an inventory host's engine."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .._containers.distributions.table import DISTRIBUTIONS
from .._core.deadline import Deadline, attempt
from .._hosts.model.container_engine import api_urls
from .._kube.kubeconfig import copies, entries
from .._kube.kubeconfig.entries import Identity

_SECONDS = 120


def run(params: Mapping[str, Any], *, check_mode: bool) -> tuple[dict[str, Any], list[str]]:
    """Returns the task's result and its warnings."""
    deadline = Deadline(_SECONDS)
    # No cluster's name has an @, so no two hosts' names meet.
    name = f"{params['name']}@{quote(params['host'], safe='')}"
    path = str(Path(params["path"]).absolute()) if params["path"] else entries.private_path(name)
    # Another inventory may have a host of the same name.
    identity = Identity(name, name, f"host://{params['contact']}")
    if params["state"] == "absent":
        held = bool(attempt(lambda: entries.holds(path, identity)))
        if held and not check_mode:
            entries.remove(path, identity, deadline)
        return {"changed": held, "path": None, "api_url": None}, []
    context, user = DISTRIBUTIONS[params["distribution"]].kubeconfig_names(params["name"])
    credentials = copies.credentials_in(base64.b64decode(params["content"]), context, user)
    entries.check_writable(path, identity, credentials, merge=params["merge"])
    urls = api_urls(params["api_url"], params["names"])
    identity, warnings = copies.with_reachable_server(identity, urls, path, credentials, deadline)
    changed = not (entries.holds(path, identity) and entries.is_current(path, identity, credentials))
    if changed and not check_mode:
        entries.write(path, identity, credentials, deadline)
    return {"changed": changed, "path": path, "api_url": identity.server}, warnings
