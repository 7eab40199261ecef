"""The port probe, between sockets on loopback."""

from __future__ import annotations

import socket
import uuid
from contextlib import ExitStack

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system import port_probe

KINDS = {"tcp": socket.SOCK_STREAM, "udp": socket.SOCK_DGRAM}


@pytest.fixture(autouse=True)
def own_listener(monkeypatch):
    monkeypatch.setattr(port_probe, "_CONTROL", f"\0evenkeel-test-{uuid.uuid4().hex}")
    yield
    port_probe.stop_listening(Deadline(30))


@pytest.fixture
def held():
    """Takes a port, and never answers on it."""
    with ExitStack() as stack:

        def hold(protocol):
            opened = stack.enter_context(socket.socket(type=KINDS[protocol]))
            opened.bind(("127.0.0.1", 0))
            if protocol == "tcp":
                opened.listen()
            return target(opened.getsockname()[1], protocol)

        yield hold


def target(port, protocol):
    return {"address": "127.0.0.1", "port": port, "protocol": protocol, "from": "a", "to": "b", "node": "new"}


def free(protocol):
    with socket.socket(type=KINDS[protocol]) as opened:
        opened.bind(("127.0.0.1", 0))
        return target(opened.getsockname()[1], protocol)


def failures(*targets):
    return [problem.found for problem in port_probe.connect(targets, Deadline(30))]


def test_ports_answer_from_listening_until_stopping(held):
    tcp, udp, taken = free("tcp"), free("udp"), held("tcp")
    port_probe.listen([tcp], 60, Deadline(30))
    # As after a run that was interrupted.
    port_probe.listen([tcp, udp, taken], 60, Deadline(30))
    assert failures(tcp, udp, taken) == []

    port_probe.stop_listening(Deadline(30))
    first, second = port_probe.connect([tcp, taken, udp], Deadline(30))
    assert first.message == f"a cannot reach port {tcp['port']}/tcp of b at 127.0.0.1: connection refused."
    assert (second.code, second.node, second.needed) == ("port_closed", "new", f"{udp['port']}/udp")
    with socket.create_server(("127.0.0.1", tcp["port"])):
        assert failures(tcp) == []


def test_a_forgotten_listener_ends_by_itself():
    tcp = free("tcp")
    port_probe.listen([tcp], 0.2, Deadline(30))

    def closed():
        if not (found := failures(tcp)):
            raise NotYetError("it still answers")
        return found

    assert Deadline(30).poll(closed, "the listener to end", 0.05)


def test_the_listener_answers_only_the_probe():
    udp = free("udp")
    port_probe.listen([udp], 60, Deadline(30))
    with socket.socket(type=socket.SOCK_DGRAM) as stranger:
        stranger.sendto(b"a tunnel's packet", ("127.0.0.1", udp["port"]))
        # Packets are served in order, so an answer to the stranger would be there by now.
        assert failures(udp) == []
        with pytest.raises(BlockingIOError):
            stranger.recv(64, socket.MSG_DONTWAIT)


def test_silence_is_a_closed_port_unless_the_task_ran_out_of_time(held, monkeypatch):
    silent = held("udp")
    with pytest.raises(DeadlineError):
        port_probe.connect([silent], Deadline(0.1))
    monkeypatch.setattr(port_probe, "_ANSWER_SECONDS", 0.1)
    assert failures(silent) == ["no answer"]
    with pytest.raises(KubeError, match=f"cannot listen on 127.0.0.1:{silent['port']}/udp"):
        port_probe.listen([silent], 60, Deadline(30))
