from __future__ import annotations

import json
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.restore_steps import RestoreSteps
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import SYSTEM, Kube


class EarlyCoreDns(Kube):
    """A restored API whose CoreDNS won the race against the restore's last steps."""

    machine = SimpleNamespace(name="demo-control-plane")

    def __init__(self):
        self.deleted = []

    def send(self, method, path, *_rest):
        if method == "DELETE":
            self.deleted.append(path.partition("?")[0])
        pod = {"metadata": {"name": "coredns-1"}, "spec": {"nodeName": self.machine.name}, "status": {}}
        return json.dumps({"items": [pod] if "/pods?" in path else []})


@pytest.mark.parametrize(("moved", "deleted"), [(True, [f"{SYSTEM}/pods/coredns-1"]), (False, [])])
def test_no_coredns_goes_on_giving_the_archives_address_of_the_host(moved, deleted):
    kube = EarlyCoreDns()
    cluster = Mock(api=lambda: kube, deadline=Deadline(5), record=Mock(adopted=False))
    steps = RestoreSteps(cluster, Mock(), Mock(add_host_records=lambda *_where: moved), Mock())

    steps.settle()

    assert kube.deleted == deleted
