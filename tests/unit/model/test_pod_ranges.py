"""Whether a pod range has a part for every node."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import settings
from ansible_collections.evenkeel.kube.plugins.module_utils._model.pod_ranges import PodRanges, problems


def said(pods, nodes):
    return "\n".join(map(str, problems(pods, nodes)))


@pytest.mark.parametrize(
    ("ranges", "arguments", "room"),
    [
        ("10.77.0.0/24", {}, 1),
        ("10.244.0.0/16", {}, 256),
        ("10.77.0.0/24", {"node-cidr-mask-size": "26"}, 4),
        ("10.77.0.0/16", {"node-cidr-mask-size-ipv4": "17"}, 2),
        ("fd00:1::/63", {}, 2),
        ("10.77.0.0/16,fd00:1::/64", {}, 1),
        ("10.77.0.0/16,fd00:1::/112", {"node-cidr-mask-size-ipv6": "115"}, 8),
    ],
)
def test_a_range_holds_so_many_nodes_and_no_more(ranges, arguments, room):
    pods = PodRanges("podSubnet", ranges, arguments)
    assert not said(pods, room)
    assert f"room for {room} node(s), and the cluster would have {room + 1}" in said(pods, room + 1)


@pytest.mark.parametrize(
    ("ranges", "arguments", "expected"),
    [
        ("10.77.0.0/25", {}, "room for 0 node(s), and the cluster would have 1. Create the cluster with a /24"),
        ("fd00::/32", {}, "Use a /48 or a smaller range"),
        ("10.77.0.0/16", {"node-cidr-mask-size": "/26"}, "not the length of a mask"),
        ("10.77.0.0/16", {"node-cidr-mask-size": "33"}, "up to 32"),
        ("10.77.0/16", {}, "not a range"),
    ],
)
def test_what_the_controller_manager_cannot_start_with(ranges, arguments, expected):
    assert expected in said(PodRanges("podSubnet", ranges, arguments, needed_by_network=False), 1)


@pytest.mark.parametrize(
    ("more", "fits"),
    [
        ({}, False),
        ({"kube-controller-manager-arg": "--node-cidr-mask-size=25"}, True),
        ({"kube-controller-arg": ["node-cidr-mask-size-ipv4=25"]}, True),
        ({"kube-controller-manager-arg": "allocate-node-cidrs=false"}, True),
        ({"flannel-backend": "none"}, True),
    ],
)
def test_two_k3s_nodes_in_one_24(more, fits):
    values = settings.parse({"cluster-cidr": "10.77.0.0/24", **more})["control_plane"]
    assert (not said(settings.pod_ranges(values), 2)) is fits
