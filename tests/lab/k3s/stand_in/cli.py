"""The subcommands."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path

from . import host, kernel
from .runtime import HOME, ON_HOST, FatalError, background, guarded, info

CLIENTS = {"kubectl", "crictl", "ctr"}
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


def prepare_kernel():
    if ON_HOST:
        # A test host keeps the machine's kernel out of reach by itself.
        host.prepare_kernel()
    else:
        kernel.require_controllers()
        kernel.shield_settings()
        kernel.confine_cgroups()


def run_node(version, role, arguments):
    # Loaded late, since `k3s kubectl` and `k3s --version` would take several times as long.
    from . import agent
    from .options import parse
    from .server import Server

    options = parse(role, arguments)[0]
    options.version = version
    if os.getpid() == 1:
        become_init()
    for number in STOP_SIGNALS:
        signal.signal(number, stop)
    info(f"Starting k3s {'agent ' if role == 'agent' else ''}{version} (stand-in)")
    if ON_HOST:
        host.unpack(options, version)
    if role == "server" and options["cluster-reset"]:
        Server(options).reset()
        return
    if options.get("cluster-reset-restore-path"):
        raise FatalError("invalid flag use; --cluster-reset required with --cluster-reset-restore-path")
    if not options.get("disable-agent"):
        prepare_kernel()
    if role == "server":
        background(Server(options).start)
    else:
        background(agent.main, options)
    while True:
        signal.pause()


def dispatch(version, arguments):
    command, *rest = arguments or ["--help"]
    if command in {"--version", "-v"}:
        print(f"k3s version {version} (stand-in)\ngo version go1.22.9")
    elif command == "--debug":
        dispatch(version, rest)
    elif command in {"server", "agent"}:
        run_node(version, command, rest)
    elif command == "etcd-snapshot":
        from . import snapshots
        from .options import parse

        snapshots.main(*parse(command, rest))
    elif command == "secrets-encrypt":
        from . import secrets_encrypt
        from .options import parse

        secrets_encrypt.main(*parse(command, rest))
    elif command in CLIENTS and ON_HOST:
        host.run_client(command, rest)
    elif command in CLIENTS:
        # In the image, the program is handed its own name as a subcommand.
        os.execv(f"/bin/{command}", [command, *arguments])  # noqa: S606
    elif command in {"certificate", "check-config", "completion", "token"}:
        raise FatalError(f"the k3s stand-in does not implement {command}")
    elif command in {"--help", "-h", "help"}:
        print("USAGE:\n   k3s server|agent|etcd-snapshot|secrets-encrypt [options]")
    else:
        print(f"No help topic for '{command}'", file=sys.stderr)
        sys.exit(3)


def main(arguments):
    guarded(dispatch, (HOME / "version").read_text().strip(), arguments)


def main_on_host(version, command):
    """The name of a link to k3s is its subcommand."""
    name = Path(command[0]).name
    guarded(dispatch, version, [name, *command[1:]] if name in CLIENTS else command[1:])
