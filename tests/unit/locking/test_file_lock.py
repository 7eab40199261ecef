"""The lock among one user's processes, and an engine that cannot keep a lease."""

from __future__ import annotations

import multiprocessing
import os
import tempfile
import threading

import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, in_parallel
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.file_lock import FileLock
from ansible_collections.evenkeel.kube.plugins.module_utils._locking.leases import acquire, taken_by
from support.fake_engine import serving
from support.modules import codes, succeed


def test_one_task_holds_it_at_a_time_although_each_deletes_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    deadline, inside = Deadline(120), threading.Lock()

    def work(lock):
        for _ in range(200):
            acquire(lambda: lock.take("me"), "it", deadline, str)
            assert inside.acquire(blocking=False)
            os.sched_yield()
            inside.release()
            lock.release()

    in_parallel(work, [FileLock("demo") for _ in range(4)])
    assert not list(tmp_path.iterdir())


def test_a_cluster_can_be_destroyed_on_a_full_disk():
    with serving({"POST /volumes/create": (500, {"message": "no space left on device"})}) as engine:
        result = succeed("cluster", docker_host=engine.url, name="demo", state="absent")
    assert codes(result) == {"turn_not_kept"}
    assert "no space left" in result["problems"][0]["message"]


def test_check_mode_asks_for_no_lock():
    def writes(**mode):
        with serving() as engine:
            succeed("cluster", docker_host=engine.url, name="demo", state="absent", **mode)
        return [call.split()[0] for call, _body in engine.lease_calls]

    assert (writes(check=True), writes()) == ([], ["POST", "DELETE"])


def test_a_holders_name_cannot_drive_the_terminal():
    assert str(taken_by("ann\x1b[2J\n" + "x" * 999)) == f"another task, of ann[2J{'x' * 194}, is changing it"


def test_processes_merge_into_and_remove_from_one_kubeconfig_at_once(tmp_path):
    path, keys = str(tmp_path / "config"), entries.Credentials("Q0E=", {"token": "t"})

    def work(number):
        for name in (f"gone-{number}", f"kept-{number}"):
            entries.write(path, entries.Identity(name, name, "engine", "https://127.0.0.1:1"), keys, Deadline(60))
        entries.remove(path, entries.Identity(f"gone-{number}", f"gone-{number}", "engine"), Deadline(60))

    processes = [multiprocessing.get_context("fork").Process(target=work, args=(number,)) for number in range(8)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()

    config = yaml.safe_load((tmp_path / "config").read_bytes())
    for section in ("clusters", "users", "contexts"):
        assert sorted(entry["name"] for entry in config[section]) == [f"kept-{number}" for number in range(8)]
