"""Tests whether a cluster's ports are open before the cluster runs: one host listens, and others connect."""

from __future__ import annotations

import errno
import os
import resource
import selectors
import socket
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

from ..._core.deadline import Deadline
from ..._core.errors import DeadlineError, KubeError, Problem
from ..model.system_facts import PROBE_PROGRAM

# The listener's name in the process list.
# An abstract socket goes with its process, so nothing stale is ever left.
_CONTROL = "\0evenkeel.kube.port-probe"
_QUESTION, _ANSWER = b"evenkeel?", b"evenkeel!"
# Long enough for a lost SYN to be sent twice more.
_ANSWER_SECONDS = 3.5
_RESEND_SECONDS = 0.5
_SPARE_FILES = 64
_KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}

# A program of its own, since the module's files are deleted when it ends. It is handed sockets that are already bound.
# It answers only our question, so that real VXLAN packets or another echo get nothing back.
_LISTENER = f"""
import contextlib, os, select, socket, sys, time
end = time.monotonic() + float(sys.argv[1])
control, *ports = [socket.socket(fileno=int(number)) for number in sys.argv[2:]]
with contextlib.suppress(OSError), open("/proc/self/comm", "w") as name:
    name.write({PROBE_PROGRAM!r})
if os.fork():
    os._exit(0)
for port in ports:
    port.setblocking(False)
while time.monotonic() < end:
    ready = select.select([control, *ports], [], [], max(0, end - time.monotonic()))[0]
    if control in ready:
        break
    for port in ready:
        with contextlib.suppress(OSError):
            if port.type == socket.SOCK_STREAM:
                port.accept()[0].close()
            else:
                data, sender = port.recvfrom(64)
                if data == {_QUESTION!r}:
                    port.sendto({_ANSWER!r}, sender)
for port in (*ports, control):
    port.close()
"""


def listen(ports: Sequence[Mapping[str, Any]], seconds: float, deadline: Deadline) -> None:
    """Starts a process that answers on these ports for `seconds`. Each port has an address, a port and a protocol."""
    stop_listening(deadline)
    with ExitStack() as stack:
        try:
            control = stack.enter_context(socket.socket(socket.AF_UNIX))
            control.bind(_CONTROL)
            control.listen()
            numbers = [control.fileno()]
            for port in ports:
                opened = stack.enter_context(socket.socket(socket.AF_INET, _KINDS[port["protocol"]]))
                if _bind(opened, port):
                    numbers.append(opened.fileno())
            subprocess.run(
                [sys.executable, "-I", "-S", "-c", _LISTENER, str(seconds), *map(str, numbers)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                cwd="/",
                pass_fds=numbers,
                start_new_session=True,
                timeout=deadline.remaining,
                check=True,
            )
        except subprocess.TimeoutExpired as error:
            raise DeadlineError("Timed out waiting for the port probe's listener to start.") from error
        except subprocess.CalledProcessError as error:
            raise KubeError(f"The port probe's listener ended with status {error.returncode}.") from error
        except OSError as error:
            raise KubeError(f"The port probe's listener cannot start: {error.strerror}.") from error


def _bind(opened: socket.socket, port: Mapping[str, Any]) -> bool:
    """Binds the socket. Returns False if another program already listens on that TCP port."""
    stream = opened.type == socket.SOCK_STREAM
    try:
        opened.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, stream)
        opened.bind((port["address"], port["port"]))
        if stream:
            opened.listen(socket.SOMAXCONN)
    except OSError as error:
        # Whoever has taken it since facts were gathered accepts connections as well as we would.
        if stream and error.errno == errno.EADDRINUSE:
            return False
        where = f"{port['address']}:{port['port']}/{port['protocol']}"
        raise KubeError(f"The port probe cannot listen on {where}: {error.strerror}.") from error
    return True


def stop_listening(deadline: Deadline) -> None:
    deadline.check("the port probe's listener to end")
    with socket.socket(socket.AF_UNIX) as control:
        control.settimeout(deadline.remaining)
        try:
            control.connect(_CONTROL)
            # The listener closes this socket last, which resets the connection.
            control.recv(1)
        except ConnectionError:
            return
        except (socket.timeout, BlockingIOError) as error:
            raise DeadlineError("Timed out waiting for the port probe's listener to end.") from error


def connect(targets: Sequence[Mapping[str, Any]], deadline: Deadline) -> list[Problem]:
    """Connects to each target, and returns a problem for each that does not answer.

    A target has an address, a port and a protocol. Its `from` and `to` name the hosts, and `node` the new one.
    """
    size = _raise_file_limit(len(targets))
    found = []
    for start in range(0, len(targets), size):
        batch = targets[start : start + size]
        failures = _try_all(batch, deadline.within(_ANSWER_SECONDS))
        # A port that had no time to answer is not known to be closed.
        deadline.check("the other hosts' ports")
        found += [_closed(batch[index], failures[index]) for index in sorted(failures)]
    return found


def _raise_file_limit(sockets: int) -> int:
    """Raises the limit of open files, and returns how many sockets may be open at once.

    A control plane of a large fleet tries more ports than a process may usually open.
    """
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < sockets + _SPARE_FILES:
        soft = min(hard, sockets + _SPARE_FILES)
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
    return max(1, soft - _SPARE_FILES)


def _try_all(targets: Sequence[Mapping[str, Any]], deadline: Deadline) -> dict[int, str]:
    """Returns why each target that failed did so, by its position."""
    failures = dict.fromkeys(range(len(targets)), "no answer")
    with ExitStack() as stack, selectors.DefaultSelector() as waiting:
        for index, target in enumerate(targets):
            opened = stack.enter_context(socket.socket(socket.AF_INET, _KINDS[target["protocol"]]))
            opened.setblocking(False)
            status = opened.connect_ex((target["address"], target["port"]))
            if status in (0, errno.EINPROGRESS):
                event = selectors.EVENT_WRITE if opened.type == socket.SOCK_STREAM else selectors.EVENT_READ
                waiting.register(opened, event, (index, opened))
            else:
                failures[index] = os.strerror(status).lower()
        while waiting.get_map() and deadline.remaining:
            for key in waiting.get_map().values():
                if key.events == selectors.EVENT_READ:
                    with suppress(OSError):
                        key.data[1].send(_QUESTION)
            _collect(waiting, failures, deadline.within(_RESEND_SECONDS))
    return failures


def _collect(waiting: selectors.BaseSelector, failures: dict[int, str], pause: Deadline) -> None:
    while waiting.get_map() and pause.remaining:
        for ready in waiting.select(pause.remaining):
            index, opened = ready[0].data
            waiting.unregister(opened)
            status = opened.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR)
            if status:
                failures[index] = os.strerror(status).lower()
            else:
                del failures[index]


def _closed(target: Mapping[str, Any], reason: str) -> Problem:
    port = f"{target['port']}/{target['protocol']}"
    return Problem(
        "port_closed",
        f"{target['from']} cannot reach port {port} of {target['to']} at {target['address']}: {reason}.",
        "Open it in the firewalls of both hosts, and in any security group or router between them.",
        target.get("node"),
        found=reason,
        needed=port,
    )
