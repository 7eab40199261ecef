"""Snapshot archives, and the folder that they are written to."""

from __future__ import annotations

import io
import json
import random
import tarfile

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._archives import snapshot_archive
from ansible_collections.evenkeel.kube.plugins.module_utils._archives.spool import Stream
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshot_contents import (
    Contents,
    SavedImage,
    VolumeCopy,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin

ORIGIN = Origin("demo", "kind", "container", "v1.31.4", "etcd", {"serviceSubnet": "10.96.0.0/16"})
FILES = {"etcd.db": random.Random(1).randbytes(3000), "pki/ca.key": b"key"}
STREAMED = {"volumes/0.tar": b"tar", "images/sha256/1a": b"{}"}
CONTENTS = Contents(
    copies=(VolumeCopy("demo-control-plane", "/db", "volumes/0.tar", has_files=True),),
    images=(SavedImage("docker.io/library/web:1", ("demo-control-plane",), "sha256:1a", ("sha256:1a",), "manifest"),),
    workloads={"Deployment default/web": 2},
    nodes={"demo-control-plane": "uid"},
    revision=500,
)
ATTACHMENTS = snapshot_archive.Attachments(CONTENTS, {name: Stream.of(data) for name, data in STREAMED.items()})


@pytest.fixture
def folder(tmp_path):
    for name, content in FILES.items():
        (tmp_path / "files" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "files" / name).write_bytes(content)
    return tmp_path / "files"


@pytest.fixture
def path(tmp_path, folder):
    snapshot_archive.write(tmp_path / "out/archive", ORIGIN, folder, Deadline(20))
    return tmp_path / "out/archive"


def read(path, into=None):
    return snapshot_archive.read(path, Deadline(20), into)


def repack(path, edit):
    with tarfile.open(path) as old:
        members = {member.name: old.extractfile(member).read() for member in old}
    manifest = json.loads(members["manifest.json"])
    edit(manifest, members)
    with tarfile.open(path, "w:gz") as new:
        for name, content in {**members, "manifest.json": json.dumps(manifest).encode()}.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            new.addfile(header, io.BytesIO(content))
