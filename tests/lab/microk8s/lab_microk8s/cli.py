"""The command microk8s and the daemons' entry: who may run what, and how each command refuses."""

from __future__ import annotations

import importlib
import os
import subprocess
import sys

from stand_in.runtime import RetryError, guarded

from .layout import ADMIN, ExitError, lacks, locked

# Each command's module, its exit status on a worker and when stopped (None if it runs), and whether it calls sudo.
COMMANDS = {
    "add-node": ("tokens", 1, 1, False),
    "config": ("commands", 0, None, False),
    "ctr": ("commands", None, None, True),
    "dbctl": ("dbctl", 1, None, False),
    "disable": ("addons", 1, 1, True),
    "enable": ("addons", 1, 1, True),
    "join": ("join", None, None, True),
    "kubectl": ("commands", 0, 1, False),
    "leave": ("removal", None, 1, True),
    "refresh-certs": ("commands", 0, None, False),
    "remove-node": ("removal", 1, None, True),
    "start": ("commands", 0, None, True),
    "status": ("status", 0, 0, False),
    "stop": ("commands", 0, None, True),
    "version": ("commands", None, None, False),
}
MISSING = ("addons", "dashboard-proxy", "helm", "helm3", "images", "inspect", "reset")
DAEMONS = {
    "apiserver-kicker": "kicker",
    "apiserver-proxy": "proxy",
    "cluster-agent": "agent",
    "k8s-dqlite": "datastore",
    "kubelite": "kubelite",
}


def load(module):
    return importlib.import_module(f".{module}", __package__)


def require_environment():
    """Up to 1.34, a script runs under `sudo -E` even for root, and takes all its paths from the snap's variables."""
    command = ["/usr/bin/sudo", "-E", "printenv", "SNAP_DATA"]
    environment = {**os.environ, "SNAP_DATA": "/var/snap/microk8s/current"}
    if subprocess.run(command, env=environment, stdout=subprocess.DEVNULL, check=False).returncode:
        sys.exit("The variable SNAP_DATA did not get through sudo -E, so the snap's files cannot be found.")


def dispatch(name="--help", *words):
    if name in MISSING:
        raise lacks(f"the command {name}")
    if name not in COMMANDS:
        usage = "Available subcommands are:\n" + "\n".join(f"\t{command}" for command in COMMANDS)
        asked = name in {"help", "--help", "-h"}
        raise ExitError(0, usage) if asked else ExitError(1, f"'{name}' is not a valid MicroK8s subcommand.\n{usage}")
    module, on_worker, when_stopped, calls_sudo = COMMANDS[name]
    if name != "version" and not os.access(ADMIN, os.R_OK):
        sys.exit("Insufficient permissions to access MicroK8s.\nUse sudo, or join the group 'microk8s'.")
    if on_worker is not None and locked("clustered.lock"):
        advice = f"Run microk8s {name} on a control plane."
        raise ExitError(on_worker, f"This MicroK8s deployment is acting as a node in a cluster.\n{advice}")
    if when_stopped is not None and locked("stopped.lock"):
        print("microk8s is not running, try microk8s start", file=sys.stderr if when_stopped else sys.stdout)
        raise ExitError(when_stopped)
    if calls_sudo and os.geteuid():
        os.execv("/usr/bin/sudo", ["sudo", "/snap/bin/microk8s", name, *words])  # noqa: S606
    if name in {"join", "leave"}:
        require_environment()
    getattr(load(module), name.replace("-", "_"))(list(words))


def main(words):
    try:
        dispatch(*words)
    except ExitError as error:
        if str(error):
            print(error)
        sys.exit(error.status)
    except RetryError as error:
        sys.exit(str(error))


def daemon(words):
    guarded(load(DAEMONS[words[0]]).main)
