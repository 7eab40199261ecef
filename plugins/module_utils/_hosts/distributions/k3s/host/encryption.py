"""Reads how far a server is with encrypting Secrets, and runs k3s's commands for turning that on."""

from __future__ import annotations

import json
import time
from typing import NamedTuple

from ....._core.commands import Completed, last_lines
from ....._core.deadline import Deadline, NotYetError
from ....._core.errors import KubeError
from ....system.host import Host
from ..layout import Layout

# A server has a configuration without a key; it has the first key, and Secrets are being rewritten; it has any other.
PREPARED, ENCRYPTING, HAS_KEYS = "prepared", "encrypting", "has keys"
_AGREEING_SECONDS, _STORING_SECONDS = 120, 5
# The API server looks at its configuration once a minute.
_RELOADING_SECONDS = 70
_BEFORE_THE_END = ("start-", "prepare-", "rotate-")


class Server(NamedTuple):
    layout: Layout
    # The address and port at which it answers on this host.
    supervisor: str


def state_of(host: Host, layout: Layout) -> str:
    """Returns one of the three states, or "" if the server has no configuration."""
    text = host.read(layout.paths.encryption_config)
    if text is None:
        return ""
    try:
        kinds = [kind for provider in json.loads(text)["resources"][0]["providers"] for kind in provider.values()]
        names = [key["name"] for kind in kinds for key in kind.get("keys", ())]
    except (ValueError, LookupError, TypeError, AttributeError):
        return HAS_KEYS
    # The key of a cluster that has encrypted from its first start has no time in its name.
    added = len(names) == 1 and "-" in names[0] and bool(kinds[0])
    if added and (host.read(layout.paths.encryption_state) or "").startswith(_BEFORE_THE_END):
        return ENCRYPTING
    return HAS_KEYS if names else PREPARED


def prepare(host: Host, server: Server, deadline: Deadline) -> None:
    """Stores a configuration without a key in the datastore. Otherwise each server would make its own key."""
    state = state_of(host, server.layout)
    if state not in ("", PREPARED):
        raise KubeError(f"{server.layout.paths.encryption_config} has keys, although k3s runs without them.")
    # k3s stores it only if there is no such file. One from an earlier attempt may never have been stored.
    host.remove(server.layout.paths.encryption_config)
    _run(host, server, deadline, "enable")


def encrypt(host: Host, server: Server, deadline: Deadline) -> None:
    """Adds the first key, stores it in the datastore, and waits until k3s has rewritten every Secret with it."""
    layout, stored = server.layout, False

    def ask(*command: str) -> None:
        done = _run(host, server, deadline, *command, check=False)
        if done.status:
            raise NotYetError(last_lines(done.stderr, 2))

    def add_key() -> None:
        nonlocal stored
        # A command that has failed may have added it all the same.
        if state_of(host, layout) == PREPARED:
            # Not rotate-keys, which stores the key only after the rewrite. A restart before that would lose it.
            ask("prepare")
            stored = True

    def finished() -> None:
        if state_of(host, layout) != HAS_KEYS:
            raise NotYetError("it is still rewriting them, or has restarted. Run evenkeel.kube.site again")

    # A server that has just started may have yet to report its configuration.
    deadline.within(_AGREEING_SECONDS).poll(add_key, "k3s to add a key for Secrets", 2)
    if state_of(host, layout) == ENCRYPTING:
        age = max(0.0, time.time() - host.path(layout.paths.encryption_config).stat().st_mtime)
        reloaded = time.monotonic() + _RELOADING_SECONDS - age
        if not stored:
            # With only one key, this does nothing but store it.
            deadline.poll(lambda: ask("rotate", "--force"), "k3s to store the key for Secrets", 2)
        _await_reload(reloaded, deadline)
        # With only one key, this removes none.
        deadline.poll(lambda: ask("reencrypt", "--force"), "k3s to begin encrypting the Secrets", 2)
    deadline.poll(finished, "k3s to encrypt the Secrets", 1)
    # k3s notes the end in its file before it stores that file, and a server that restarts in between would miss it.
    time.sleep(_STORING_SECONDS)


def _await_reload(end: float, deadline: Deadline) -> None:
    """Waits until the API server must have the key. Before that, `reencrypt` would finish and encrypt nothing."""

    def has_passed() -> None:
        if time.monotonic() < end:
            raise NotYetError("it looks for one once a minute")

    deadline.poll(has_passed, "the API server to read the key for Secrets", 1)


def _run(host: Host, server: Server, deadline: Deadline, *command: str, check: bool = True) -> Completed:
    # A joined server's settings name another server, and the command must reach this one.
    where = (f"--data-dir={server.layout.data}", f"--server=https://{server.supervisor}")
    return host.run([server.layout.binary, "secrets-encrypt", *command, *where], deadline, check=check)
