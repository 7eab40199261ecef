from __future__ import annotations

import re

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import parse_mounts
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError


def parsed(*entries):
    return [str(mount) for mount in parse_mounts(entries, cwd="/project", home="/home/me")]


@pytest.mark.parametrize(
    ("entry", "expected"),
    [
        ("/src/:/dst/:rw", "/src:/dst"),
        ("./my data:/dst:ro, Z", "/project/my data:/dst:Z,ro"),
        ("../up:/dst", "/up:/dst"),
        ("~/code:/dst", "/home/me/code:/dst"),
        ("cache:/dst", "cache:/dst"),
        ({"source": "/src", "target": "/dst", "read_only": True}, "/src:/dst:ro"),
        ({"source": "/src", "target": "/dst", "options": "ro,rslave"}, "/src:/dst:ro,rslave"),
        ("//src//a://var", "/src/a:/var"),
        ({"source": "/src", "target": "/dst", "options": ["ro", "rslave"]}, "/src:/dst:ro,rslave"),
    ],
)
def test_forms(entry, expected):
    assert parsed(entry) == [expected]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("/src", "SOURCE:TARGET"),
        (":/dst", "cannot be empty"),
        ("/src:dst", "absolute path"),
        ("/src:/a/..", "other than /"),
        ("/src:/dst:readonly", "no option readonly"),
        ("/src:/dst:ro,rw", "both ro and rw"),
        ({"source": "/a:b", "target": "/dst"}, "colon"),
        ({"source": "/a", "target": "/dst", "read_only": "no"}, "true or false"),
        ({"hostPath": "/a", "target": "/dst"}, "no key hostPath"),
        ("~other/code:/dst", "write another user's home in full"),
        ("/src:/dst:rshared,rslave", "both rshared and rslave"),
        ("/src:/dst:z,Z", "both z and Z"),
        ({"source": ["/a"], "target": "/dst"}, "must be text"),
    ],
)
def test_refusals(entry, reason):
    with pytest.raises(KubeError, match=re.escape(reason)):
        parsed(entry)


def test_different_nodes_can_have_different_sources():
    entries = [{"source": f"/{node}", "target": "/dst", "node": node} for node in ("server", "worker")]
    assert parsed(*entries, *entries) == ["/server:/dst", "/worker:/dst"]


@pytest.mark.parametrize("nodes", [("all", "all"), ("all", "worker"), ("worker", "agent"), ("demo-worker", "all")])
def test_two_sources_cannot_meet_at_one_target(nodes):
    with pytest.raises(KubeError, match="both want /dst"):
        parsed(*({"source": source, "target": "/dst", "node": node} for source, node in zip(("/a", "/b"), nodes)))
