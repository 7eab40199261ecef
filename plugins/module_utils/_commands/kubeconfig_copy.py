"""The controller's kubeconfig of a cluster that runs on an inventory host's engine."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

from .._containers.distributions.table import DISTRIBUTIONS
from .._core.deadline import Deadline, attempt
from .._core.errors import KubeError
from .._hosts.model.container_engine import api_urls
from .._kube.kubeconfig import entries
from .._kube.kubeconfig.entries import Credentials, Identity
from .._kube.kubeconfig.file import parse

_SECONDS = 120
_REACH_SECONDS = 5


def run(params: Mapping[str, Any], *, check_mode: bool) -> tuple[dict[str, Any], list[str]]:
    """The result, and warnings."""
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
    credentials = _credentials(base64.b64decode(params["content"]), params["name"], params["distribution"])
    entries.check_writable(path, identity, credentials, merge=params["merge"])
    choices = [replace(identity, server=url) for url in api_urls(params["api_url"], params["names"])]
    # The file keeps its address for as long as that works, or no other does.
    choices.sort(key=lambda one: not entries.is_current(path, one, credentials))
    identity, warnings = _reachable(choices, credentials, deadline)
    changed = not (entries.holds(path, identity) and entries.is_current(path, identity, credentials))
    if changed and not check_mode:
        entries.write(path, identity, credentials, deadline)
    return {"changed": changed, "path": path, "api_url": identity.server}, warnings


def _credentials(content: bytes, cluster: str, distribution: str) -> Credentials:
    """The host's file may hold other clusters too."""
    config = parse(content, "the host's kubeconfig")
    context, user = DISTRIBUTIONS[distribution].kubeconfig_names(cluster)
    clusters, users = ({entry.get("name"): entry for entry in config[section]} for section in ("clusters", "users"))
    try:
        return Credentials(clusters[context]["cluster"]["certificate-authority-data"], users[user]["user"])
    except (LookupError, TypeError) as error:
        raise KubeError(f"The host's kubeconfig lacks the certificate authority or the user of {context}.") from error


def _reachable(choices: Sequence[Identity], credentials: Credentials, deadline: Deadline) -> tuple[Identity, list[str]]:
    reasons = []
    for choice in choices:
        try:
            entries.check_reachable(choice.server, credentials, deadline.within(_REACH_SECONDS))
        except KubeError as error:
            reasons.append(f"{choice.server}: {str(error).rstrip('.')}")
        else:
            return choice, []
    message = f"The controller cannot reach the API of {choices[0].context} ({'; '.join(reasons)})."
    return choices[0], [f"{message} Open that port on the way to the host, or use a tunnel."]
