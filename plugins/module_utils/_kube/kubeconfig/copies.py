"""Copying a cluster's entry from a host's kubeconfig, with an address that the controller can reach."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ..._core.deadline import Deadline
from ..._core.errors import KubeError
from . import entries
from .entries import Credentials, Identity
from .file import parse

_REACH_SECONDS = 5


def credentials_in(content: bytes, context: str, user: str) -> Credentials:
    """Returns one cluster's credentials from the host's kubeconfig, which may hold other clusters too."""
    config = parse(content, "the host's kubeconfig")
    clusters, users = ({entry.get("name"): entry for entry in config[section]} for section in ("clusters", "users"))
    try:
        return Credentials(clusters[context]["cluster"]["certificate-authority-data"], users[user]["user"])
    except (LookupError, TypeError) as error:
        raise KubeError(f"The host's kubeconfig lacks the certificate authority or the user of {context}.") from error


def with_reachable_server(
    identity: Identity, urls: Sequence[str], path: str, credentials: Credentials, deadline: Deadline
) -> tuple[Identity, list[str]]:
    """Returns the identity with a URL at which the API answers, or else with the first one and a warning."""
    choices = [replace(identity, server=url) for url in urls]
    # The file keeps its address for as long as that works, or no other does.
    choices.sort(key=lambda one: not entries.is_current(path, one, credentials))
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
