"""The snapshot archive. Users keep their archives, so data/snapshot-format-*.tar.gz must never be replaced."""

from __future__ import annotations

import fcntl
import gzip
import stat
from contextlib import suppress
from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._archives import snapshot_archive
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.backups import Parts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.opened_archive import opened
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import check_fits
from support.observations import refused
from support.paths import DATA
from support.snapshot_archives import ATTACHMENTS, CONTENTS, FILES, ORIGIN, STREAMED, read, repack


def test_what_is_written_is_private_and_read_back_whole(path, tmp_path):
    snapshot = read(path, tmp_path / "in")
    assert (snapshot.origin, snapshot.id) == (ORIGIN, read(path).id)
    assert {name: (tmp_path / "in" / name).read_bytes() for name in snapshot.sizes} == FILES
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert list(path.parent.iterdir()) == [path]


def test_format_1_opens():
    with opened(DATA / "snapshot-format-1.tar.gz", Parts(), Deadline(20)) as source:
        assert source.snapshot.origin == ORIGIN
        assert source.record.name == "demo"
        assert (source.folder / "pki/ca.key").read_bytes() == b"key"


def test_format_2_opens():
    with opened(DATA / "snapshot-format-2.tar.gz", Parts(), Deadline(20)) as source:
        assert (source.snapshot.origin, source.record.name, source.contents) == (ORIGIN, "demo", CONTENTS)
        assert {name: b"".join(blocks) for name, blocks in source.stream(STREAMED)} == STREAMED
        assert not (source.folder / "volumes").exists()


def test_a_restore_can_leave_out_the_volumes_or_the_images():
    for parts, left_out in ((Parts(volumes=False), "copies"), (Parts(images=False), "images")):
        with opened(DATA / "snapshot-format-2.tar.gz", parts, Deadline(20)) as source:
            assert source.contents == replace(CONTENTS, **{left_out: ()})


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (lambda _, members: members.update({"volumes/0.tar": b"TAR"}), "checksum of volumes/0.tar"),
        (lambda manifest, _: manifest["contents"]["copies"][0].update(file="other"), "does not list"),
        (lambda manifest, _: manifest["contents"]["copies"][0].update(path="/db/../etc"), "not absolute"),
    ],
)
def test_damage_to_what_is_streamed_is_found_before_a_restore_begins(path, folder, edit, said):
    snapshot_archive.write(path, ORIGIN, folder, Deadline(20), attachments=ATTACHMENTS)
    repack(path, edit)
    assert said in refused("damaged_archive", read, path)


def test_an_archive_that_changes_during_a_restore_is_not_loaded(path, folder):
    verified = snapshot_archive.write(path, ORIGIN, folder, Deadline(20), attachments=ATTACHMENTS)
    snapshot_archive.write(path, ORIGIN, folder, Deadline(20), attachments=ATTACHMENTS)
    with pytest.raises(KubeError, match="was replaced"):
        list(snapshot_archive.stream(path, verified, STREAMED))
    path.unlink()
    with pytest.raises(KubeError, match="changed or removed"):
        list(snapshot_archive.stream(path, verified, STREAMED))


def test_an_archive_that_is_cut_off_anywhere_is_refused(path):
    whole = path.read_bytes()
    for length in (*range(0, len(whole), 61), *range(len(whole) - 9, len(whole))):
        path.write_bytes(whole[:length])
        refused("damaged_archive" if length else "foreign_archive", read, path)


def test_one_wrong_bit_anywhere_is_found_or_changes_nothing(path, tmp_path):
    whole, snapshot = path.read_bytes(), read(path)
    for position in range(0, len(whole), 37):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        # Some bits, such as those of gzip's header or of a match within a run of zeros, are not part of the content.
        with suppress(RefusalError):
            assert read(path, tmp_path / "in") == snapshot
            assert {name: (tmp_path / "in" / name).read_bytes() for name in FILES} == FILES


def escape(manifest, members):
    manifest["files"]["../escaped"], members["../escaped"] = manifest["files"]["pki/ca.key"], b"key"


@pytest.mark.parametrize(
    ("edit", "code", "said"),
    [
        (lambda _, members: members.update({"pki/ca.key": b"KEY"}), "damaged_archive", "checksum of pki/ca.key"),
        (lambda _, members: members.pop("etcd.db"), "damaged_archive", "lacks etcd.db"),
        (lambda _, members: members.update(extra=b""), "damaged_archive", "'extra'"),
        (escape, "damaged_archive", "outside"),
        (lambda manifest, _: manifest.update(format=3), "archive_format", "format 3"),
        (lambda manifest, _: manifest.update(kind="other"), "foreign_archive", "not a snapshot"),
        (lambda manifest, _: manifest.pop("origin"), "foreign_archive", "not a snapshot"),
    ],
)
def test_an_edited_archive_is_refused(path, tmp_path, edit, code, said):
    repack(path, edit)
    assert said in refused(code, read, path, tmp_path / "in")
    assert not (tmp_path / "escaped").exists()


@pytest.mark.parametrize("content", [b"text", gzip.compress(b"text"), gzip.compress(bytes(10240))])
def test_another_kind_of_file_is_foreign(path, content):
    path.write_bytes(content)
    refused("foreign_archive", read, path)


def test_a_backup_that_fails_leaves_the_good_one(path, folder, monkeypatch):
    before = path.read_bytes()

    def run_out_of_time(*_arguments):
        raise DeadlineError("Timed out.")

    monkeypatch.setattr(gzip.GzipFile, "write", run_out_of_time)
    with pytest.raises(DeadlineError):
        snapshot_archive.write(path, ORIGIN, folder, Deadline(20))
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_two_backups_do_not_write_one_file_and_a_killed_one_blocks_none(path, folder):
    with path.with_name(".archive.partial").open("wb") as other:
        other.write(bytes(100_000))
        fcntl.flock(other, fcntl.LOCK_EX)
        refused("archive_path", snapshot_archive.write, path, ORIGIN, folder, Deadline(20))
    assert snapshot_archive.write(path, ORIGIN, folder, Deadline(20)) == read(path)
    assert list(path.parent.iterdir()) == [path]


def test_a_full_disk_is_found_first(path, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(snapshot_archive, "free_space", lambda _path: 100)
    refused("no_space", snapshot_archive.write, path, ORIGIN, folder, Deadline(20))
    refused("no_space", read, path, tmp_path / "in")
    assert read(path).origin == ORIGIN


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"distribution": "k3s"}, "foreign_archive"),
        ({"runtime": "host"}, "foreign_archive"),
        ({"version": "v1.32.0"}, "archive_mismatch"),
        ({"fixed": {"serviceSubnet": "10.0.0.0/16"}}, "archive_mismatch"),
    ],
)
def test_an_archive_goes_only_where_its_objects_work(path, change, code):
    check_fits(read(path), replace(ORIGIN, cluster="other", version="v1.31.9"))
    refused(code, check_fits, read(path), replace(ORIGIN, **change))
