"""One table of scenarios for the decisions of the policy, which the planners of containers and of hosts must both pass.

Nodes are named s1, s2... for control planes and w1, w2... for workers, whatever their runtime calls them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import partial

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import Upgrade
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import upgrade
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import View
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import UpgradeProgress
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.node import plan_node
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import NodeSpec, State
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import RunOptions
from support import observations
from support.inventories import VERSION, Inventory

NEXT, NEXT_IMAGE = "v1.32.1+k3s1", "docker.io/kindest/node:v1.32.1"
# The longest that kubeadm has been measured to take for one control plane.
SECONDS_FOR_ONE = 256
CORDONED = LabelsAndTaints(our_cordon=True)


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
    # An unfinished upgrade has drained this node, and stopped there.
    interrupted: str = ""
    # The member is down, and the Node has yet to show it.
    member_just_down: tuple = ()
    leader: str = "s1"
    # The node runs, and the datastore no longer lists it.
    unlisted: tuple = ()
    # The node has lost its data, and runs a datastore of its own.
    alone: tuple = ()


class Containers:
    def __init__(self, given, capabilities):
        observed = observations.healthy(given.servers, given.workers, capabilities)
        labels = [*(f"s{n + 1}" for n in range(given.servers)), *(f"w{n + 1}" for n in range(given.workers))]
        self.names = dict(zip(labels, (node.name for node in observed.record.nodes)))
        for name in map(self.names.get, given.not_ready + given.member_down):
            observed = observations.with_kube_node(observed, name, not_ready="it hangs")
        down = {self.names[label] for label in given.member_down + given.member_just_down + given.alone}
        members = tuple(
            replace(member, healthy=member.node not in down, leader=member.node == self.names[given.leader])
            for member in observed.datastore.members
            if member.node not in map(self.names.get, given.unlisted)
        )
        observed = observations.with_store(
            observed, members=members, split_brain=tuple(map(self.names.get, given.alone))
        )
        if given.stopped:
            observed = observations.down(observed, *map(self.names.get, given.stopped))
        if given.upgraded:
            done = tuple(map(self.names.get, given.upgraded))
            record = replace(observed.record, image=NEXT_IMAGE, upgrading_to=NEXT_IMAGE, upgraded=done)
            observed = replace(observed, record=record)
        if given.interrupted:
            observed = observations.with_kube_node(observed, self.names[given.interrupted], labels_and_taints=CORDONED)
        self.given, self.observed = given, observed

    def steps(self, plan):
        labels = {name: label for label, name in self.names.items()}
        return [(step.action.value, labels.get(step.node, "new")) for step in plan.steps]

    def upgrade_plan(self, **options):
        return observations.cluster(self.observed, upgrade=Upgrade(NEXT_IMAGE, 1, "/before"), **options)

    def upgrade(self):
        return self.steps(self.upgrade_plan())

    def converge(self):
        return self.steps(observations.cluster(self.observed))

    def restarted_for_a_setting(self):
        record = self.observed.record
        record = replace(record, nodes=tuple(replace(node, stale=True) for node in record.nodes))
        return of("stop", self.steps(observations.cluster(replace(self.observed, record=record))))

    def restarted_on_request(self):
        return of("stop", self.steps(observations.cluster(self.observed, "restarted")))

    def takes_down(self, label, state):
        return ("stop", label) in self.steps(observations.node(self.observed, self.names[label], state))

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
        working = [name for name in inventory.voters if name not in given.member_down + given.stopped]
        inventory.leader = given.leader if given.leader in working else next(iter(working), "")
        for name in given.not_ready + given.member_down:
            inventory.node(name, not_ready="it hangs")
        for name in given.member_down + given.member_just_down + given.alone:
            inventory.voters[name] = replace(inventory.voters[name], healthy=False)
        for name in given.alone:
            own = Datastore((replace(inventory.voters[name], id=99, healthy=True, leader=True),))
            inventory.with_facts(name, view=View(own))
        for name in given.unlisted:
            del inventory.voters[name]
            inventory.with_facts(name, view=View())
        for name in members.split() if given.upgraded else ():
            if name in given.upgraded:
                inventory.change(name, "installation", version=NEXT).node(name, version=NEXT)
            else:
                inventory.with_facts(name, upgrade=UpgradeProgress(NEXT, begun=name == given.interrupted))
        return inventory

    @staticmethod
    def steps(plan):
        return [(step.action.value, step.host) for step in plan.steps]

    def upgrade(self):
        return self.steps(self.build().ask(version=NEXT).plan("upgrade"))

    def converge(self):
        return self.steps(self.build().plan())

    def restarted_for_a_setting(self):
        return of("restart", self.steps(self.build().ask(config={"kubelet-arg": ["max-pods=55"]}).plan()))

    def restarted_on_request(self):
        return of("reboot", self.steps(self.build().plan("reboot")))

    def takes_down(self, label, state):
        fleet = self.build().fleet()
        own = next(host for host in fleet.hosts if host.host == label)
        steps = self.steps(plan_node(fleet, own, NodeSpec("demo", label, state=State(state))))
        return ({"stopped": "stop", "restarted": "restart"}[state], label) in steps

    def remove(self, *labels):
        return self.steps(self.build().plan("remove_node", remove=labels))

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


def taking_down(label, state):
    return lambda cluster: cluster.takes_down(label, state)


ROLLING = {
    "an upgrade": lambda cluster: of("upgrade", cluster.upgrade()),
    "a new setting": lambda cluster: cluster.restarted_for_a_setting(),
    "a restart": lambda cluster: cluster.restarted_on_request(),
}
SCENARIOS = [
    *(
        Scenario(f"{title} may be {state}", given, taking_down("s1", state), True)
        for title, given, states in (
            ("one of three control planes", Given(), ("stopped", "restarted")),
            ("a control plane whose member is down", Given(member_down=("s1",), leader="s2"), ("stopped", "restarted")),
            ("a control plane without quorum", Given(member_down=("s2", "s3")), ("stopped", "restarted")),
            ("one of five with another down", Given(servers=5, member_down=("s2",)), ("stopped", "restarted")),
            ("one of two control planes", Given(servers=2), ("restarted",)),
            ("the only control plane", Given(servers=1), ("restarted",)),
        )
        for state in states
    ),
    *(
        Scenario(f"{title} may not be {state}", given, taking_down("s1", state), Refused("quorum"))
        for title, given, states in (
            ("one of three with another down", Given(member_down=("s2",)), ("stopped", "restarted")),
            ("one of two control planes", Given(servers=2), ("stopped",)),
        )
        for state in states
    ),
    *(
        Scenario(f"{operation} takes {title}", given, outcome, expected.split())
        for operation, outcome in ROLLING.items()
        for title, given, expected in (
            ("the leader s1 as the last control plane", Given(), "s2 s3 s1 w1 w2"),
            ("the leader s2 as the last control plane", Given(leader="s2"), "s1 s3 s2 w1 w2"),
            ("the member that is down first", Given(member_just_down=("s3",)), "s3 s2 s1 w1 w2"),
        )
    ),
    *(
        Scenario(
            f"an upgrade goes on with {label}, at which it stopped",
            Given(servers=5, workers=0, upgraded=("s2",), interrupted=label),
            lambda cluster: of("upgrade", cluster.upgrade())[0],
            label,
        )
        for label in ("s1", "s4")
    ),
    Scenario(
        "an upgrade goes on with the node at which it stopped, though that is not ready",
        Given(upgraded=("s2",), interrupted="s3", not_ready=("s3",)),
        ROLLING["an upgrade"],
        ["s3", "s1", "w1", "w2"],
    ),
    *(
        Scenario(
            f"of {', '.join(named)}, workers go first and the leader last",
            Given(servers=5, leader="s4"),
            lambda cluster, named=named: of("remove_node", cluster.remove(*named)),
            ["w2", "w1", "s3", "s2", "s4"],
        )
        for named in (("s2", "s3", "s4", "w1", "w2"), ("w2", "s4", "w1", "s3", "s2"))
    ),
    *(
        Scenario(
            f"a control plane {title} is outvoted, and joins again",
            given,
            lambda cluster: of("join", cluster.converge()),
            ["s3"],
        )
        for title, given in (("that is not listed", Given(unlisted=("s3",))), ("that runs alone", Given(alone=("s3",))))
    ),
    Scenario(
        "one member does not outvote two control planes",
        Given(unlisted=("s2", "s3"), not_ready=("s2", "s3")),
        lambda cluster: of("join", cluster.converge()),
        [],
    ),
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


def test_an_upgrade_of_containers_goes_on_only_once_the_api_shows_where_it_stopped():
    cluster = Containers(Given(upgraded=("s2",), interrupted="s3"), observations.CAPABILITIES)
    cluster.observed = observations.down(cluster.observed)
    plan = cluster.upgrade_plan()
    assert (of("upgrade", cluster.steps(plan)), plan.continues) == ([], True)
    assert plan.steps[-1].awaited == ()


def test_an_upgrade_of_containers_goes_on_with_a_container_that_has_the_new_image_and_no_cordon():
    cluster = Containers(Given(upgraded=("s2",), leader="s3"), observations.K3S)
    containers = dict(cluster.observed.containers)
    containers[observations.S2] = replace(containers[observations.S2], image=NEXT_IMAGE)
    cluster.observed = replace(cluster.observed, containers=containers)
    assert of("upgrade", cluster.upgrade())[:2] == ["s3", "s1"]


def test_the_only_control_plane_is_stopped_on_a_host_while_containers_are_stopped_as_a_cluster():
    assert Hosts(Given(servers=1)).takes_down("s1", "stopped")
    containers = Containers(Given(servers=1), observations.CAPABILITIES)
    assert "stop the whole cluster" in observations.refused("quorum", containers.takes_down, "s1", "stopped")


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
