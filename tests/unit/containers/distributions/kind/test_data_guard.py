"""The guard's script, run on a folder that stands for a node."""

from __future__ import annotations

import subprocess

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.data_guard import (
    ETCD_DATA,
    HAD_DATA,
    SCRIPT,
)


@pytest.fixture
def wal(tmp_path):
    (tmp_path / "etc/kubernetes/manifests").mkdir(parents=True)
    (tmp_path / "etc/kubernetes/manifests/etcd.yaml").touch()
    return tmp_path / "var/lib/etcd/member/wal"


def guard(root):
    script = SCRIPT.replace(ETCD_DATA, f".{ETCD_DATA}").replace("/etc/kubernetes", "./etc/kubernetes")
    subprocess.run(["sh", "-ec", script], cwd=root, check=True)
    return sorted(path.name for path in root.rglob("*.wal"))


def test_a_member_that_has_never_had_data_may_start(tmp_path, wal):
    assert (guard(tmp_path), wal.exists()) == ([], False)


def test_a_lost_wal_is_blocked_until_one_is_put_back(tmp_path, wal):
    wal.mkdir(parents=True)
    (wal / "00-00.wal").touch()
    assert guard(tmp_path) == ["00-00.wal"]
    assert (tmp_path / HAD_DATA.lstrip("/")).exists()
    (wal / "00-00.wal").unlink()
    assert guard(tmp_path) == ["data-lost.wal"]
    (wal / "00-00.wal").touch()
    assert guard(tmp_path) == ["00-00.wal"]
