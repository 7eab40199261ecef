"""Saving the snapshot that etcd streams."""

from __future__ import annotations

import base64
import hashlib
import json

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._kube.etcd import snapshot as etcd_snapshot
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.etcd.gateways import EtcdError


def streamed(*pieces):
    lines = (json.dumps({"result": {"blob": base64.b64encode(piece).decode()}}) for piece in pieces)
    return "\n".join(lines).encode()


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_etcds_stream_may_be_split_anywhere(tmp_path, size):
    checksum = hashlib.sha256(b"onetwo").digest()
    reply = streamed(b"one", b"two", checksum)
    etcd_snapshot.save(lambda take: [take(reply[at : at + size]) for at in range(0, len(reply), size)], tmp_path / "db")
    assert (tmp_path / "db").read_bytes() == b"onetwo" + checksum


@pytest.mark.parametrize("reply", [b"", streamed(b"one", b"two"), streamed(b"one")[:-3], b'{"error": "no leader"}'])
def test_a_stream_that_ends_early_is_no_snapshot(tmp_path, reply):
    with pytest.raises(EtcdError):
        etcd_snapshot.save(lambda take: take(reply), tmp_path / "db")
