"""Finding why k3s stopped among all that its parts complain of as they go down."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s import node
from ansible_collections.evenkeel.kube.plugins.module_utils._core.commands import Completed
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.systemd import Unit

CAUSE = "etcd cluster join failed: duplicate node name found"
AFTERMATH = [
    f'E0101 00:00:01.000000 7 {part}.go:1] "Failed to watch" err="context canceled"'
    for part in ("reflector", "controller", "leaderelection", "watcher", "status", "lease")
]


def of_container(text):
    return node.log(Mock(console=Mock(return_value=text)), Deadline(5))


def of_unit(text):
    return Unit(Mock(run=Mock(return_value=Completed(0, text.encode(), ""))), "k3s.service").log(Deadline(5))


@pytest.mark.parametrize("read", [of_container, of_unit])
@pytest.mark.parametrize(
    "line", [f'level=fatal msg="{CAUSE}"', f'level=error msg="Shutdown request received: \\"{CAUSE}\\""']
)
def test_the_cause_is_quoted_and_not_what_follows_from_it(read, line):
    stop = 'level=info msg="Shutdown request received"'
    assert read("\n".join((stop, line, *AFTERMATH))) == line
