"""How far dqlite's log goes, by its files."""

from __future__ import annotations

import struct

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import DB
from support.microk8s_hosts import SnapHost


def segment(*terms):
    """One batch for each entry, whose five bytes of data are padded to eight."""
    return struct.pack("<Q", 1) + b"".join(struct.pack("<8xQQB3xI8x", 1, term, 1, 5) for term in terms)


CLOSED = {f"{1:016}-{2:016}": segment(1, 2)}


@pytest.mark.parametrize(
    ("files", "position"),
    [
        ({"open-1": bytes(64)}, (0, 0)),
        (CLOSED, (2, 2)),
        ({**CLOSED, "open-9": segment(2), "open-10": segment(3) + bytes(64)}, (3, 4)),
        ({**CLOSED, "open-1": segment(2, 2)[:-4]}, (2, 3)),
        ({**CLOSED, "snapshot-2-4-99": b"", "open-1": segment(2, 2, 2)}, (2, 5)),
        ({"snapshot-4-100-99": b"", "open-1": segment(4)}, (4, 101)),
    ],
    ids=["a spare", "closed", "open", "torn", "a snapshot within an open segment", "a snapshot that was sent"],
)
def test_the_position_is_the_term_and_index_of_the_last_whole_entry(tmp_path, files, position):
    host = SnapHost(tmp_path)
    host.remove(f"{DB}/open-1")
    for name, content in files.items():
        host.path(f"{DB}/{name}").write_bytes(content)
    assert host.microk8s.recovery().log_position() == position
