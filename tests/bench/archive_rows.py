"""Booting a saved stack from its archive and resetting it, against building it again with the kind CLI."""

from __future__ import annotations

import os
import shlex
import tempfile
import uuid
from contextlib import ExitStack, contextmanager
from pathlib import Path

import stack
from probe import Probe, first
from samples import OURS, PEER, Row
from sides import Collection, KindCli
from timing import run, timed

RESTORE = Row("restore", "One node with the stack, from its archive", "kind CLI's create, load, apply, wait", 0.45)
RESTORE_EMPTY = Row("restore-empty", "The same", "kind CLI's empty cluster", 0.8)
RESET = Row("reset", "Reset in place, one node", "kind CLI's delete, create, load, apply, wait", 0.3)
ROWS = (RESTORE, RESTORE_EMPTY, RESET)


def measure(session):
    with tempfile.TemporaryDirectory() as folder:
        name, archive = f"bench-{uuid.uuid4().hex[:6]}", Path(folder, "stack.tar.gz")
        image = stack.image_archive(Path(folder))
        if OURS in session.sides:
            with _cluster(Collection, name) as original:
                original.create()
                run("sh", "-ec", stack.installation(original, image))
                original.back_up(archive)
        for _pair, side in session.turns():
            with session.attempt(RESTORE, side):
                _ours(session, name, archive) if side == OURS else _peer(session, name, image)


def _ours(session, name, archive):
    with _cluster(Collection, name) as cluster:
        timing = cluster.restore(archive)
        probe = _record(session, [RESTORE, RESTORE_EMPTY], OURS, cluster, timing)
        stack.check(cluster)
        if session.wants(RESET):
            _run_a_test(cluster, probe)
            _record(session, [RESET], OURS, cluster, cluster.restore(archive))
            stack.check(cluster)


def _peer(session, name, image):
    if session.wants(RESTORE_EMPTY):
        with _cluster(KindCli, name) as cluster:
            _record(session, [RESTORE_EMPTY], PEER, cluster, cluster.create())
    if not session.wants(RESTORE, RESET):
        return
    with _cluster(KindCli, name) as cluster:
        run("docker", "network", "create", name)
        build = f"{shlex.join(cluster.creation())}\n{stack.installation(cluster, image)}"
        probe = _record(session, [RESTORE], PEER, cluster, timed("sh", "-ec", build, env=cluster.environment()))
        stack.check(cluster)
        if session.wants(RESET):
            _run_a_test(cluster, probe)
            again = f"kind delete cluster --name={name}\n{build}"
            _record(session, [RESET], PEER, cluster, timed("sh", "-ec", again, env=cluster.environment()))
            stack.check(cluster)


@contextmanager
def _cluster(side, name):
    with ExitStack() as cleanup:
        cluster = side(name, Path(cleanup.enter_context(tempfile.TemporaryDirectory())), 1, 0)
        cleanup.callback(cluster.delete)
        os.sync()
        yield cluster


def _run_a_test(cluster, probe):
    first(probe.settled, pause=0.5, patience=60)
    stack.spoil(cluster)
    os.sync()


def _record(session, rows, side, cluster, timing):
    """Records the time until the cluster is usable, and returns the probe that has found it so."""
    probe = Probe(cluster.kubeconfig, since=timing.began)
    taken = timing.until(first(lambda: probe.usable(1)))
    for row in filter(session.wants, rows):
        session.record(row, side, *taken)
    return probe
