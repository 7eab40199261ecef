"""A client that keeps writing to a cluster in containers, and remembers what was acknowledged."""

from __future__ import annotations

from contextlib import contextmanager
from itertools import count

from support.live.clusters import attempt, repeating

_numbers = count()


class Client:
    def __init__(self, cluster):
        self.cluster = cluster
        self.acknowledged, self.refused = [], []

    def write(self):
        name = f"write-{next(_numbers)}"
        command = ("kubectl", f"--kubeconfig={self.cluster.kubeconfig}", "--request-timeout=10s", "create", "configmap")
        (self.refused if attempt(*command, name).returncode else self.acknowledged).append(name)

    def held(self):
        return {item["metadata"]["name"] for item in self.cluster.get("configmaps")["items"]}

    def check(self, *, mostly_taken=False):
        print(f"{len(self.acknowledged)} writes were acknowledged, and {len(self.refused)} were not")
        assert self.acknowledged
        assert set(self.acknowledged) - self.held() == set()
        assert not mostly_taken or len(self.acknowledged) > 4 * len(self.refused)


@contextmanager
def writing(cluster):
    client = Client(cluster)
    with repeating(client.write, 1):
        yield client
    client.write()
