"""Doing harm to a cluster in containers, and judging what one more run makes of it."""

from __future__ import annotations

import json
import os
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from ansible_collections.evenkeel.kube.plugins.module_utils._core import progress
from ansible_collections.evenkeel.kube.plugins.plugin_utils._progress import listening
from support import modules
from support.live.clusters import attempt, docker, run, scratch_cluster
from support.live.writes import writing
from support.paths import ROOT

SEED = os.environ.get("CHAOS_SEED", "0")
SURVIVED = ROOT / "tests/output/chaos.jsonl"
_CUT = """
table inet chaos {
  chain in { type filter hook prerouting priority -400; iifname "eth0" drop; }
  chain out { type filter hook postrouting priority 400; oifname "eth0" drop; }
}
"""


def names_on_engine():
    return set(docker("ps", "--all", "--format={{.Names}}").split()), set(docker("volume", "ls", "--quiet").split())


@contextmanager
def cut_off(node):
    """The rules are in the node's own network namespace, so they end with a k3s server that exits for want of etcd."""

    def process():
        return docker("inspect", "--format={{.State.Pid}}", node).strip()

    first = process()
    nft = ("nsenter", f"--net=/proc/{first}/ns/net", "nft")
    run(*nft, "--file=-", stdin=_CUT)
    try:
        yield
    finally:
        lifted = attempt(*nft, "delete table inet chaos")
        assert not lifted.returncode or process() != first, lifted.stderr


class Arena:
    """A cluster that goes through one fault after another."""

    def __init__(self, cluster):
        self.cluster = cluster
        self._others = names_on_engine()
        # How long each action last took, so that a kill can fall anywhere within it.
        self._seconds = {}
        # False from a fault until the cluster has been judged whole again.
        self.whole = True

    def task(self, **options):
        return "cluster", {"name": self.cluster.name, "distribution": self.cluster.distribution, **options}

    def run(self, task):
        result = modules.succeed(task[0], **task[1])
        self._seconds.update({step["action"]: step["seconds"] for step in result["steps"]})
        return result

    def actions(self, task):
        return list(dict.fromkeys(modules.actions(modules.succeed(task[0], check=True, **task[1]))))

    def kill(self, task, action, then=None):
        """Kills the task, or does `then` and lets it end, at a seeded moment of its first step with this action."""
        began, ended = threading.Event(), threading.Event()

        def watch(report):
            if report.action == action and report.state != progress.RUNNING:
                (began if report.state == progress.STARTED else ended).set()

        with listening(watch) as environment:
            running = modules.Running(*task, env=environment)
            try:
                while not began.wait(0.05):
                    assert running.process.poll() is None, running.result()
                ended.wait(random.Random(f"{SEED} {action}").uniform(0, self._seconds.get(action, 0)))
                if then:
                    then()
                    running.result()
            finally:
                running.process.kill()
                running.process.communicate()
        assert then or running.process.returncode == -signal.SIGKILL, "The task ended before it could be killed."

    @contextmanager
    def surviving(self, fault, task, shape, *, new=False, rolls_back=False):
        """The block does the harm. One run of the task must then give this many control planes and workers."""
        print(f"\nFault: {fault}")
        self.whole = False
        with writing(self.cluster) as client:
            yield
            result = self.run(task)
            if rolls_back:
                # Undoing these is what it was asked for.
                client.acknowledged.clear()
        if new:
            self.cluster.seed()
        client.check()
        self._judge(result, shape)
        self._note(fault, "healed", client)

    @contextmanager
    def naming(self, fault, code, cure, shape, *, rolls_back=False):
        """The block does harm that no run can heal. One must name it within a minute, and heal once `cure` has run."""
        print(f"\nFault: {fault}")
        self.whole = False
        with writing(self.cluster) as client:
            yield
            began, (module, options) = time.monotonic(), self.task()
            failure = modules.fail(module, **options, timeout=120)
            print(failure["msg"])
            assert time.monotonic() - began < 60
            assert failure["problems"][0]["code"] == self.cluster.info()["problems"][0]["code"] == code
            cure()
            result = self.run(self.task())
            if rolls_back:
                client.acknowledged.clear()
        client.check()
        self._judge(result, shape)
        self._note(fault, "named", client)

    def _note(self, fault, outcome, client):
        SURVIVED.parent.mkdir(exist_ok=True)
        with SURVIVED.open("a") as file:
            entry = {"distribution": self.cluster.distribution, "fault": fault, "outcome": outcome, "seed": SEED}
            print(json.dumps({**entry, "writes": len(client.acknowledged)}), file=file)

    def _judge(self, result, shape):
        cluster = self.cluster
        # The next run fills the time that a pod takes to start.
        with ThreadPoolExecutor() as pool:
            again = pool.submit(cluster.ensure)
            cluster.check_whole(result, *shape)
        assert not again.result()["changed"]
        assert not any(node["spec"].get("unschedulable") for node in cluster.get("nodes")["items"])
        nodes = {node["name"] for node in result["cluster"]["nodes"]}
        containers, volumes = (now - before for now, before in zip(names_on_engine(), self._others))
        assert containers == {*nodes, cluster.balancer}
        assert {volume.rpartition("-")[0] for volume in volumes} == nodes
        self.whole = True


class SharedArena(ExitStack):
    """The arena of several tests. One that a test left broken is replaced, so that the next test can pass."""

    def __init__(self, kind, shape):
        super().__init__()
        self._kind, self._shape, self._arena = kind, shape, None

    def take(self):
        """Returns an arena whose cluster has `shape` control planes and workers, some data and a host record."""
        if not (self._arena and self._arena.whole):
            self.close()
            arena = Arena(self.enter_context(scratch_cluster("chaos", self._kind)))
            arena.run(arena.task(control_planes=self._shape[0], workers=self._shape[1]))
            arena.cluster.seed()
            self._arena = arena
        return self._arena
