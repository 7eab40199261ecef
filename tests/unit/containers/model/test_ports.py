from __future__ import annotations

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port, parse_ports
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        (" 8080:80 ", ["127.0.0.1:8080:80/tcp"]),
        ("0.0.0.0:53:5353/UDP", ["0.0.0.0:53:5353/udp"]),
        ("[0:0::1]:1:65535/sctp", ["[::1]:1:65535/sctp"]),
        ("80-81:30080-30081", ["127.0.0.1:80:30080/tcp", "127.0.0.1:81:30081/tcp"]),
        ({"host_port": "80", "container_port": 81, "address": "192.0.2.1"}, ["192.0.2.1:80:81/tcp"]),
    ],
)
def test_forms(entry, expected):
    assert [str(port) for port in parse_ports([entry])] == expected


@pytest.mark.parametrize(
    ("typed", "selector", "balanced"),
    [
        (None, "all", True),
        ("agent", "worker", True),
        ("server", "control_plane", True),
        ("control-plane", "control_plane", True),
        ("demo-worker2", "demo-worker2", False),
    ],
)
def test_selectors(typed, selector, balanced):
    (port,) = parse_ports([{"host_port": 80, "container_port": 80, "node": typed}])
    assert (port.node, port.balanced) == (selector, balanced)


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        (133342, "in quotes"),
        ("80", "HOST_PORT:CONTAINER_PORT"),
        ("0:80", "'0' is not a number from 1 to 65535"),
        ("80:65536", "'65536' is not a number"),
        ("81-80:81-80", "runs backwards"),
        ("80-82:80", "differ in length"),
        ("80:80/http", "not tcp, udp or sctp"),
        ("localhost:80:80", "not an IP address"),
        ({"hostPort": 80, "container_port": 80}, "no key hostPort; the keys are host_port"),
        ({"host_port": 80}, "needs container_port"),
        ({"host_port": True, "container_port": 80}, "True is not a number"),
        ({"host_port": 80, "container_port": 80, "node": "Node 1"}, "node selector 'Node 1'"),
        ("1-501:1-501", "At most 500"),
    ],
)
def test_refusals(entry, reason):
    with pytest.raises(KubeError, match=re.escape(reason)):
        parse_ports([entry])


def test_a_host_port_is_given_out_once_for_each_address_and_protocol():
    assert len(parse_ports(["80:80", "80:80", "80:80/udp", "127.0.0.2:80:81"])) == 3
    for other in ("80:81", "0.0.0.0:80:80"):
        with pytest.raises(KubeError, match="both want host port 80"):
            parse_ports(["80:80", other])


@given(st.integers(1, 65535), st.integers(1, 65535), st.sampled_from(["tcp", "udp"]), st.ip_addresses())
def test_a_reported_port_can_be_given_back(outer, inner, protocol, address):
    port = Port(outer, inner, protocol, str(address))
    assert parse_ports([str(port)]) == (port,)
