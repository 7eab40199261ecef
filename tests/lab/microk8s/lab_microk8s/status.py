"""The command status."""

from __future__ import annotations

import argparse

from . import addons, api, dqlite
from .layout import ExitError, locked

NOT_RUNNING = "microk8s is not running. Use microk8s inspect for a deeper inspection."


def members():
    return [(member["Address"], dqlite.ROLES[member["Role"]]) for member in dqlite.try_members()]


def as_yaml(running, states):
    yield f"microk8s:\n  running: {running}\nhigh-availability:\n  enabled: {locked('ha-cluster')}\n  nodes:"
    for address, role in members():
        yield f"    - address: {address}\n      role: {role}"
    yield "addons:" if running else f"  message: {NOT_RUNNING}"
    for name, addon, state in states:
        yield f"  - name: {name}\n    repository: core\n    description: {addon['description']}"
        yield f"    version: {addon['version']}\n    status: {state}"


def as_short(running, states):
    yield "microk8s is running\naddons:" if running else NOT_RUNNING
    for name, _, state in states:
        yield f"core/{name}: {state}"


def as_pretty(running, states):
    if not running:
        yield NOT_RUNNING
        return
    known = members()
    voters, standbys = ([address for address, role in known if role == wanted] for wanted in ("voter", "standby"))
    yield f"microk8s is running\nhigh-availability: {'yes' if len(voters) > 2 else 'no'}"
    yield f"  datastore master nodes: {' '.join(voters) or 'none'}"
    yield f"  datastore standby nodes: {' '.join(standbys) or 'none'}\naddons:"
    for wanted in ("enabled", "disabled"):
        yield f"  {wanted}:"
        yield from (
            f"    {name:<20} # (core) {addon['description']}" for name, addon, state in states if state == wanted
        )


def status(words):
    formats = {"pretty": as_pretty, "short": as_short, "yaml": as_yaml}
    parser = argparse.ArgumentParser("microk8s status")
    parser.add_argument("--format", choices=formats, default="pretty")
    parser.add_argument("--wait-ready", "-w", action="store_true")
    parser.add_argument("--timeout", "-t", type=int, default=0)
    parser.add_argument("--addon", "-a", default="all")
    options = parser.parse_args(words)
    running = api.wait(api.is_running, options.timeout) if options.wait_ready else api.is_running()
    enabled = addons.enabled() if running else set()
    if options.addon == "all":
        listed = sorted(addons.catalogue().items(), key=lambda item: item[0] not in enabled) if running else []
        states = [(name, addon, "enabled" if name in enabled else "disabled") for name, addon in listed]
        print("\n".join(formats[options.format](running, states)))
    else:
        print("enabled" if options.addon.removeprefix("core/") in enabled else "disabled")
    if not running:
        raise ExitError(1)
