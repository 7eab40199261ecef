"""Clusters in containers against the kind CLI. One cluster runs at a time, and serves every row of its size."""

from __future__ import annotations

import os
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from lookups import Lookups
from probe import Probe, first
from samples import OURS, PEER, Row
from sides import Collection, KindCli
from stack import IMAGE_MEGABYTES, IMAGE_NAME, image_archive
from timing import PLAYBOOKS, playbook, run

CREATE_1 = Row("create-1", "Create 1 node", "kind CLI", 0.55)
START_1 = Row("start-1", "Start a stopped node", "docker start", 0.7)
ADD_WORKER = Row("add-worker", "Add a worker", "our create-1", 0.5, baseline=CREATE_1.name)
CREATE_6 = Row("create-6", "Create 3 + 3", "kind CLI", 0.62)
UNCHANGED = Row("unchanged", "Run again on 3 + 3, in under 100 MB", "one ping", 2.0)
DNS = Row("dns", "Add a record, with no failed lookup", "editing the ConfigMap", 0.25)
IMAGE = Row("image", f"Load {IMAGE_MEGABYTES} MB into 6 nodes", "one node after another", 0.7)
START_6 = Row("start-6", "Start a stopped 3 + 3", "docker start", 0.85)

# In the order in which they are run. The first of each makes the cluster.
_SIZES = {(1, 0): (CREATE_1, START_1, ADD_WORKER), (3, 3): (CREATE_6, UNCHANGED, DNS, IMAGE, START_6)}
ROWS = tuple(row for rows in _SIZES.values() for row in rows)
# These need no cluster of the peer's.
_ON_OURS = (ADD_WORKER, UNCHANGED)


def measure(session):
    with tempfile.TemporaryDirectory() as folder:
        archive = image_archive(Path(folder)) if session.wants(IMAGE) else None
        # No sample pays for a cold disk or for compiling.
        playbook(PLAYBOOKS / "ping.yml")
        playbook("evenkeel.kube.up", "--check", evenkeel_cluster="bench-warm-up")
        for pair in range(session.pairs):
            for size, (creation, *others) in _SIZES.items():
                for side in session.order(pair):
                    rows = [row for row in others if session.wants(row) and (side == OURS or row not in _ON_OURS)]
                    if rows or session.wants(creation):
                        ClusterRun(session, pair, side, archive).take(size, creation, rows)


class ClusterRun:
    """The life of one cluster."""

    def __init__(self, session, pair, side, archive):
        self.session, self.pair, self.side, self.archive = session, pair, side, archive

    def take(self, size, creation, rows):
        work = {ADD_WORKER: self.add_worker, UNCHANGED: self.repeat, DNS: self.add_record, IMAGE: self.load}
        work.update({START_1: self.restart, START_6: self.restart})
        with self.session.attempt(creation, self.side), ExitStack() as cleanup:
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            self.cluster = {OURS: Collection, PEER: KindCli}[self.side](f"bench-{uuid.uuid4().hex[:6]}", folder, *size)
            cleanup.callback(self.cluster.delete)
            os.sync()
            self.boot(creation, self.cluster.create())
            for row in rows:
                with self.session.attempt(row, self.side):
                    first(self.probe.settled, pause=0.5, patience=60)
                with self.session.attempt(row, self.side):
                    os.sync()
                    work[row](row)

    def boot(self, row, timing):
        self.probe = Probe(self.cluster.kubeconfig, since=timing.began)
        self.record_when_usable(row, timing)

    def record_when_usable(self, row, timing):
        verdict = first(lambda: self.probe.usable(self.cluster.control_planes + self.cluster.workers))
        self.session.record(row, self.side, *timing.until(verdict))

    def restart(self, row):
        self.cluster.stop()
        os.sync()
        self.boot(row, self.cluster.start())
        assert self.cluster.addresses() == self.cluster.held, "The start moved addresses."

    def add_worker(self, row):
        self.cluster.workers += 1
        self.record_when_usable(row, self.cluster.create())

    def repeat(self, row):
        # The ping runs beside the same cluster, which takes the same share of the processors from it.
        for side in self.session.order(self.pair):
            timing = self.cluster.create() if side == OURS else playbook(PLAYBOOKS / "ping.yml")
            self.session.record(row, side, *timing.so_far(), megabytes=timing.megabytes)

    def add_record(self, row):
        with Lookups(self.probe.api) as lookups:
            timing = self.cluster.add_record()
            verdict, figures = lookups.outcome(timing.began)
            self.session.record(row, self.side, *timing.until(verdict), **figures)

    def load(self, row):
        taken = self.cluster.load(self.archive).so_far()
        check = ("ctr", "-n=k8s.io", "images", "check", "--quiet", f"name=={IMAGE_NAME}")
        with ThreadPoolExecutor() as pool:
            unpacked = list(pool.map(lambda node: run("docker", "exec", node, *check), self.cluster.nodes()))
        assert all(IMAGE_NAME in names for names in unpacked), f"Not every node holds the image unpacked: {unpacked}"
        self.session.record(row, self.side, *taken)
