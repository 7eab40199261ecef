"""One table of scenarios about order and versions, which the planners of containers and of hosts must both pass.

Nodes are named s1, s2... for control planes and w1, w2... for workers, whatever their runtime calls them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import Upgrade
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import upgrade
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.state import UpgradeProgress
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import RunOptions
from support import observations
from support.inventories import VERSION, Inventory

NEXT, NEXT_IMAGE = "v1.32.1+k3s1", "docker.io/kindest/node:v1.32.1"
# The longest that kubeadm has been measured to take for one control plane.
SECONDS_FOR_ONE = 256


@dataclass(frozen=True)
class Given:
    servers: int = 3
    workers: int = 2
    # The node runs, and its Node is not Ready.
    not_ready: tuple = ()
    # The node runs, and its datastore member does not work.
    member_down: tuple = ()
    stopped: tuple = ()
    # An unfinished upgrade has reached these.
    upgraded: tuple = ()


class Containers:
    def __init__(self, given, capabilities):
        observed = observations.healthy(given.servers, given.workers, capabilities)
        labels = [*(f"s{n + 1}" for n in range(given.servers)), *(f"w{n + 1}" for n in range(given.workers))]
        self.names = dict(zip(labels, (node.name for node in observed.record.nodes)))
        for name in map(self.names.get, given.not_ready + given.member_down):
            observed = observations.with_kube_node(observed, name, not_ready="it hangs")
        down = {self.names[label] for label in given.member_down}
        members = tuple(replace(member, healthy=member.node not in down) for member in observed.datastore.members)
        observed = observations.with_store(observed, members=members)
        if given.stopped:
            observed = observations.down(observed, *map(self.names.get, given.stopped))
        if given.upgraded:
            done = tuple(map(self.names.get, given.upgraded))
            record = replace(observed.record, image=NEXT_IMAGE, upgrading_to=NEXT_IMAGE, upgraded=done)
            observed = replace(observed, record=record)
        self.given, self.observed = given, observed

    def steps(self, plan):
        labels = {name: label for label, name in self.names.items()}
        return [(step.action.value, labels.get(step.node, "new")) for step in plan.steps]

    def upgrade_plan(self, **options):
        return observations.cluster(self.observed, upgrade=Upgrade(NEXT_IMAGE, 1, "/before"), **options)

    def upgrade(self):
        return self.steps(self.upgrade_plan())

    def remove(self, *labels):
        """A count takes the last nodes of the record, and takes the half-removed ones in the record's order."""
        record, going = self.observed.record, [self.names[label] for label in labels]
        nodes = sorted(record.nodes, key=lambda node: going.index(node.name) if node.name in going else -1)
        observed = replace(self.observed, record=replace(record, nodes=tuple(nodes)))
        return self.steps(observations.cluster(observations.in_phase(observed, Phase.LEAVING, *going)))

    def api_servers_older_than_a_new_worker(self):
        steps = self.steps(self.upgrade_plan(workers=self.given.workers + 1))
        before = steps[: steps.index(("join", "new"))]
        servers = [label for label in self.names if label.startswith("s") and label not in self.given.upgraded]
        return [label for label in servers if ("upgrade", label) not in before]

    def seconds_for_upgrade(self):
        return 600 + upgrade.extra_seconds(self.upgrade_plan())


class Hosts:
    def __init__(self, given):
        names = [*(f"s{n + 1}" for n in range(given.servers)), *(f"w{n + 1}" for n in range(given.workers))]
        self.build = partial(self._inventory, given, " ".join(names))

    @staticmethod
    def _inventory(given, members, new=""):
        inventory = Inventory(members, new).stop(" ".join(given.stopped))
        inventory.leader = next(name for name in inventory.voters if name not in given.member_down + given.stopped)
        for name in given.not_ready + given.member_down:
            inventory.node(name, not_ready="it hangs")
        for name in given.member_down:
            inventory.voters[name] = replace(inventory.voters[name], healthy=False)
        for name in members.split() if given.upgraded else ():
            if name in given.upgraded:
                inventory.change(name, "installation", version=NEXT).node(name, version=NEXT)
            else:
                inventory.sighted(name, upgrade=UpgradeProgress(NEXT))
        return inventory

    def upgrade(self):
        return [(step.action.value, step.host) for step in self.build().ask(version=NEXT).plan("upgrade").steps]

    def remove(self, *labels):
        return [(step.action.value, step.host) for step in self.build().plan("remove_node", remove=labels).steps]

    def api_servers_older_than_a_new_worker(self):
        inventory = self.build("w9")
        version = inventory.steps("install")["w9"].args.package["version"]
        return [name for name in inventory.voters if version != VERSION == inventory.nodes[name].version]

    def seconds_for_upgrade(self):
        """Each step has the whole timeout."""
        return RunOptions().timeout * len([step for step in self.upgrade() if step[0] == "upgrade"])


def of(action, steps):
    return [label for name, label in steps if name == action]


def starts_before_any_drain(steps, label):
    return steps.index(("start", label)) < [action for action, _label in steps].index("drain")


def removing(*labels):
    return lambda cluster: of("remove_member", cluster.remove(*labels))


@dataclass(frozen=True)
class Refused:
    code: str


@dataclass(frozen=True)
class Scenario:
    title: str
    given: Given
    outcome: object = field(repr=False)
    expected: object


SCENARIOS = [
    Scenario(
        "a healthy cluster is upgraded control planes first",
        Given(),
        lambda cluster: [label[0] for label in of("upgrade", cluster.upgrade())],
        ["s", "s", "s", "w", "w"],
    ),
    Scenario(
        "no node is drained while a worker is not ready",
        Given(not_ready=("w2",)),
        lambda cluster: cluster.upgrade(),
        Refused("node_not_ready"),
    ),
    Scenario(
        "no node is drained while a control plane is not ready",
        Given(not_ready=("s3",)),
        lambda cluster: cluster.upgrade(),
        Refused("node_not_ready"),
    ),
    Scenario(
        "an unfinished upgrade does not go on while a node that it has passed is not ready",
        Given(upgraded=("s1", "s2", "s3", "w1"), not_ready=("w1",)),
        lambda cluster: cluster.upgrade(),
        Refused("node_not_ready"),
    ),
    Scenario(
        "a stopped worker is started before any node is drained",
        Given(stopped=("w2",)),
        lambda cluster: starts_before_any_drain(cluster.upgrade(), "w2"),
        True,
    ),
    *(
        Scenario(
            f"a worker that is added once {' and '.join(done)} is upgraded is no newer than any API server",
            Given(upgraded=done),
            lambda cluster: cluster.api_servers_older_than_a_new_worker(),
            [],
        )
        for done in (("s1",), ("s3",), ("s1", "s2"))
    ),
    *(
        Scenario(
            f"of {' and '.join(named)}, the one whose member is down goes first",
            Given(member_down=("s2",)),
            removing(*named),
            ["s2", "s3"],
        )
        for named in (("s2", "s3"), ("s3", "s2"))
    ),
    *(
        Scenario(
            f"{' and '.join(named)} may not go while the third is down",
            Given(member_down=("s1",)),
            removing(*named),
            Refused("quorum"),
        )
        for named in (("s2", "s3"), ("s3", "s2"))
    ),
    Scenario(
        "the default timeout is enough to upgrade five control planes",
        Given(servers=5, workers=0),
        lambda cluster: cluster.seconds_for_upgrade() > 5 * SECONDS_FOR_ONE,
        True,
    ),
]
RUNTIMES = {
    "kind": partial(Containers, capabilities=observations.CAPABILITIES),
    "k3s in containers": partial(Containers, capabilities=observations.K3S),
    "hosts": Hosts,
}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario.title)
def test_both_planners_agree(scenario, runtime):
    try:
        found = scenario.outcome(RUNTIMES[runtime](scenario.given))
    except RefusalError as error:
        found = Refused(error.problems[0].code)
    assert found == scenario.expected


def test_node_adds_no_worker_until_every_control_plane_is_upgraded():
    half_way, all_done = (
        Containers(Given(upgraded=done), observations.CAPABILITIES) for done in (("s1",), ("s1", "s2", "s3"))
    )
    assert "newer than" in observations.refused("unfinished", observations.node, half_way.observed, "extra")
    assert ("join", "extra") in observations.waves(observations.node(all_done.observed, "extra"))


def test_remove_node_uninstalls_no_host_outside_the_limit():
    inventory = Inventory("s1 w1 w2").limit("s1 w1")
    assert "w2 would be uninstalled" in inventory.refusal("remove_node", remove=("w1", "w2"))["outside_limit"]
    assert inventory.switch_off("w2").only("remove_node", "remove_node", remove=("w2",)) == ["w2"]


def test_hosts_that_are_not_ready_are_rebooted_first_and_left_out_of_an_upgrade_that_ignores_them():
    assert Inventory("s1 s2 s3").node("s3", not_ready="it hangs").only("reboot", "reboot") == ["s3", "s2", "s1"]
    inventory = Inventory("s1 w1 w2").node("w1", not_ready="it hangs").ask(version=NEXT)
    assert inventory.only("upgrade", "upgrade", ignore_problems=("node_not_ready",)) == ["s1", "w2"]
    assert "w1" in inventory.plan("upgrade", ignore_problems=("node_not_ready",)).warnings[0].message
