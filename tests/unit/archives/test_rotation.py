"""The archives that backups replace: which stay, and which are deleted."""

from __future__ import annotations

import errno
import os
import shutil
import signal
from dataclasses import replace
from itertools import count
from pathlib import Path

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._archives import rotation, snapshot_archive
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.snapshots import Origin, Retention, parse_retention
from support.observations import refused

ORIGIN = Origin("demo", "kind", "container", "v1.31.4", "etcd", {"authority": "ca"})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "backups" / "demo.tar.gz"


@pytest.fixture
def back_up(tmp_path, path):
    (tmp_path / "content").mkdir()
    (tmp_path / "content/etcd.db").write_bytes(b"data")

    def back_up(keep=7, at=path, **changes):
        origin = replace(ORIGIN, **changes)
        return rotation.write(at, origin, tmp_path / "content", Deadline(20), volumes=(), keep=keep)

    return back_up


def ids(files):
    return [snapshot_archive.read(Path(file), Deadline(20)).id for file in files]


def refuse_links(*_paths):
    raise OSError(errno.EPERM, "Operation not permitted")


@pytest.mark.parametrize("links", [True, False])
@pytest.mark.parametrize("keep", [0, 1, 3])
def test_the_latest_earlier_archives_stay_even_if_all_are_of_one_second(back_up, path, keep, links, monkeypatch):
    if not links:
        monkeypatch.setattr(os, "link", refuse_links)
    *before, last = (back_up(keep) for _ in range(6))
    assert ids([path]) == [last["id"]]
    assert ids(last["earlier"]) == [one["id"] for one in reversed(before)][:keep]
    assert set(path.parent.iterdir()) == {path, *map(Path, last["earlier"])}


@pytest.mark.parametrize(
    ("name", "dated"), [("a.tar.gz", "a-{}.tar.gz"), ("a.b.tgz", "a.b-{}.tgz"), ("ü [1]\\1", "ü [1]\\1-{}")]
)
def test_a_replaced_archive_is_private_and_named_after_its_own_date(back_up, path, name, dated, monkeypatch):
    with monkeypatch.context() as past:
        past.setattr(snapshot_archive, "format_time", lambda _seconds: "2020-03-01T12:00:05Z")
        first = back_up(at=path.with_name(name))
    (earlier,) = map(Path, back_up(at=path.with_name(name))["earlier"])
    assert earlier.name == dated.format(f"20200301T120005Z-{first['id'][:8]}")
    assert earlier.stat().st_mode & 0o777 == 0o600


def test_only_this_clusters_archives_of_this_path_are_deleted(back_up, path):
    for others in ({"cluster": "other"}, {"fixed": {"authority": "earlier"}}, {"distribution": "k3s"}):
        back_up(**others)
    back_up()
    for copy in ("demo-2020-03-01.tar.gz", "demo-20200301T120000Z.tar.gz", "demo-20200301T120000Z-0123abcd.tar.gz"):
        shutil.copy(path, path.with_name(copy))
    for own_path in ("demo-before-upgrade-20200301T120000Z.tar.gz", "demo-weekly.tar.gz", "demo-weekly.tar.gz"):
        back_up(at=path.with_name(own_path))
    path.with_name("demo-notes.tar.gz").write_text("mine")
    path.with_name("demo-folder").mkdir()
    before = set(path.parent.iterdir())

    assert back_up(keep=0)["earlier"] == []

    assert (set(path.parent.iterdir()), len(before)) == (before, 12)


def test_the_archive_just_replaced_stays_though_the_clock_was_once_ahead(back_up, monkeypatch):
    with monkeypatch.context() as future:
        future.setattr(snapshot_archive, "format_time", lambda _seconds: "2999-01-01T00:00:00Z")
        back_up()
    replaced = back_up()
    assert replaced["id"] in ids(back_up(keep=1)["earlier"])


def test_a_kill_before_any_change_of_the_folder_loses_no_archive(back_up, path):
    def die_at(moment):
        calls = count()

        def deadly(real):
            def call(*arguments, **options):
                if next(calls) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)
                return real(*arguments, **options)

            return call

        for owner, name in ((os, "link"), (os, "fsync"), (Path, "replace"), (Path, "unlink")):
            setattr(owner, name, deadly(getattr(owner, name)))

    for moment in count():
        _oldest, earlier, latest = (back_up(keep=2)["id"] for _ in range(3))
        child = os.fork()
        if not child:
            try:
                die_at(moment)
                back_up(keep=2)
            finally:
                os._exit(0)
        killed = os.WIFSIGNALED(os.waitpid(child, 0)[1])
        assert path.is_file()
        assert {earlier, latest} <= set(ids(path.parent.glob("demo*")))
        assert len(set(ids(back_up(keep=2)["earlier"]))) == 2
        assert len(list(path.parent.iterdir())) == 3
        if not killed:
            break
    assert moment >= 5


def test_an_archive_that_was_copied_back_from_a_copy_that_is_damaged_since_stays_whole(back_up, path):
    first = back_up()
    (dated,) = map(Path, back_up()["earlier"])
    shutil.copy(dated, path)
    dated.write_bytes(dated.read_bytes()[:-9])
    assert ids(back_up()["earlier"]) == [first["id"]]


def test_a_backup_that_fails_moves_and_deletes_nothing(back_up, path, monkeypatch):
    back_up(), back_up()
    before = {file: file.read_bytes() for file in path.parent.iterdir()}
    monkeypatch.setattr(snapshot_archive, "free_space", lambda _path: 0)
    refused("no_space", back_up, 0)
    assert {file: file.read_bytes() for file in path.parent.iterdir()} == before


@pytest.mark.parametrize(("runtime", "code"), [("container", "foreign_archive"), ("host", "archive_exists")])
def test_any_other_file_at_the_path_is_refused_unless_forced(back_up, path, runtime, code):
    def check(*, force=False):
        return rotation.replaceable(path, "demo", runtime, Deadline(20), force=force)

    assert check() is None
    assert back_up(runtime=runtime)["id"] == check().id
    back_up(runtime=runtime, cluster="theirs")
    assert "theirs" in refused(code, check)
    path.write_text("notes")
    refused(code, check)
    assert check(force=True) is None


def test_an_archive_is_young_from_its_time_until_max_age(back_up, path):
    back_up()
    snapshot = replace(snapshot_archive.peek(path), created="1970-01-01T00:16:40Z")
    assert [snapshot.is_younger(60, now) for now in (999, 1000, 1059, 1060)] == [False, True, True, False]
    assert not snapshot.is_younger(Retention().max_age, 1000)


@pytest.mark.parametrize("bad", [-1, "1d", 1.5, True, ""])
def test_keep_and_max_age_are_whole_numbers(bad):
    assert (parse_retention(None, None), parse_retention("0", " 60")) == (Retention(7, 0), Retention(0, 60))
    with pytest.raises(KubeError, match="evenkeel_keep"):
        parse_retention(bad, None, "evenkeel_")
    with pytest.raises(KubeError, match=r"max_age .* seconds"):
        parse_retention(None, bad)


@pytest.mark.parametrize("damaged", ["the path's", "the dated one"])
def test_of_two_copies_of_an_archive_the_whole_one_stays(back_up, path, damaged):
    first = back_up()
    dated = Path(back_up()["earlier"][0])
    shutil.copy(dated, path)
    cut = path if damaged == "the path's" else dated
    os.truncate(cut, cut.stat().st_size - 4)
    assert snapshot_archive.peek(cut).id == first["id"]

    assert ids(back_up()["earlier"]) == [first["id"]]
