"""The subcommands."""

from __future__ import annotations

import os
import signal
import sys

from . import agent, kernel, snapshots
from .options import parse
from .runtime import HOME, FatalError, background, guarded, info
from .server import Server

VERSION = (HOME / "version").read_text().strip()
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def become_init():
    """As PID 1, stay behind to reap the orphans of pods, and return in a child."""
    child = os.fork()
    if child == 0:
        return
    for number in STOP_SIGNALS:
        signal.signal(number, lambda received, _: os.kill(child, received))
    while True:
        pid, status = os.wait()
        if pid == child:
            sys.exit(abs(os.waitstatus_to_exitcode(status)))


def stop(*_):
    info("Shutdown request received")
    os._exit(0)


def run_node(role, options):
    if os.getpid() == 1:
        become_init()
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    info(f"Starting k3s {'agent ' if role == 'agent' else ''}{VERSION} (stand-in)")
    if role == "server" and options["cluster-reset"]:
        Server(options).reset()
        return
    if options.get("cluster-reset-restore-path"):
        raise FatalError("invalid flag use; --cluster-reset required with --cluster-reset-restore-path")
    if not options.get("disable-agent"):
        kernel.shield_settings()
        kernel.confine_cgroups()
    if role == "server":
        background(Server(options).start)
    else:
        background(agent.main, options)
    while True:
        signal.pause()


def dispatch(arguments):
    command, *rest = arguments or ["--help"]
    if command in {"--version", "-v"}:
        print(f"k3s version {VERSION} (stand-in)\ngo version go1.22.9")
    elif command == "--debug":
        dispatch(rest)
    elif command in {"server", "agent"}:
        run_node(command, parse(command, rest)[0])
    elif command == "etcd-snapshot":
        snapshots.main(*parse(command, rest))
    elif command in {"kubectl", "crictl", "ctr"}:
        # In the image, the program is handed its own name as a subcommand.
        os.execv(f"/bin/{command}", [command, *arguments])  # noqa: S606
    elif command in {"certificate", "check-config", "completion", "secrets-encrypt", "token"}:
        raise FatalError(f"the k3s stand-in does not implement {command}")
    elif command in {"--help", "-h", "help"}:
        print("USAGE:\n   k3s server|agent|etcd-snapshot [options]")
    else:
        print(f"No help topic for '{command}'", file=sys.stderr)
        sys.exit(3)


def main(arguments):
    guarded(dispatch, arguments)
