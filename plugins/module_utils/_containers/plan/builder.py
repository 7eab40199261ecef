"""The builder of plans, with the steps of each operation that the planners of a cluster and of a node share."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from ..._core.errors import refusal
from ..._model import local_data, policy, webhooks
from ..._model.actions import Action
from ..._model.datastore import Datastore
from ..._model.labels import CONTROL_PLANE_TAINT
from ..._model.node import Phase
from ..._model.programs import STATIC_PODS, crashed_pods
from ..._model.spec import Removal
from ..._model.status import Service
from ..model import balancer_layout, extra_network
from ..model.capabilities import Capabilities
from ..model.observed import Observed, Power
from ..model.ports import Port
from ..model.record import ContainerNode, Record, Task
from . import healing
from .steps import Plan, Step


class PlanBuilder:
    """Builds a plan while keeping track of what its steps so far will have done."""

    def __init__(self, record: Record, observed: Observed, capabilities: Capabilities) -> None:
        self.record = record
        self._capabilities = capabilities
        self.observed = observed
        self.plan = Plan(record=record)
        self.power = {name: container.power for name, container in observed.containers.items()}
        # None once a step makes its state unknowable; steps check quorum again when they run.
        self.datastore: Datastore | None = observed.datastore
        self.acted_on: set[str] = set()
        self.removed: set[str] = set()
        # The programs that the plan restarts if they have crashed.
        self.programs = observed.programs
        # The nodes that must restart, and those of them that get a new container meanwhile.
        self.stale = {node.name for node in record.nodes if (node.stale or node.outdated) and node.name in self.power}
        self._outdated = {node.name for node in record.nodes if node.outdated and node.name in self.power}
        # The paths that are yet to be repaired on each node, in a plan that heals.
        self.damaged_files: dict[str, list[str]] = {}
        self._to_disconnect = {n.name for n in record.nodes if extra_network.must_leave(n, record, observed)}
        self._to_connect = {n.name for n in record.nodes if extra_network.must_join(n, record, observed)}
        self._balancer_is_ours = any(c.ours for c in observed.containers.values() if c.name == record.balancer)

    def save_record(self) -> None:
        if self.observed.record and (self.record != self.observed.record or self.observed.damaged_records):
            self.plan.then(Step(Action.SAVE_RECORD))

    def network(self) -> None:
        """Creates the cluster's network, or stops the containers and attaches them to it again."""
        record = self.record
        if Task.ATTACH in record.unfinished:
            if self._capabilities.wraps_nodes:
                # Not every container with a role is a node: a killed upgrade may have left a node's replacement.
                foreign = sorted(n for n, c in self.observed.containers.items() if record.has_node(n) and not c.ours)
                self.plan.each(Action.TAKE_OVER, foreign)
                self.power.update(dict.fromkeys(foreign, Power.STOPPED))
            self.stop(list(self.power))
            self.plan.then(Step(Action.ATTACH, subject=record.network))
            self.datastore = None
        elif record.network not in self.observed.surroundings.networks:
            self.plan.then(Step(Action.CREATE_NETWORK, subject=record.network))

    def finish_take_over(self) -> None:
        """Does once, for an adopted cluster, what the other tool would do at each start."""
        for task in (Task.READDRESS_NODES, Task.LIFT_CORDONS, Task.KEEP_HOST_NAMES):
            if task in self.record.unfinished:
                self.plan.then(Step(Action(task.value)))

    def balancer(self, *, shrinking: bool = False) -> None:
        """Provides the balancer and its port forwarder, unless they fit. `shrinking` says that a control plane goes."""
        if self.record.balancer and self.record.port_forwarder:
            self._port_forwarder(self.record.port_forwarder, self._balancer(self.record.balancer, shrinking=shrinking))

    def _balancer(self, name: str, *, shrinking: bool) -> Collection[Port]:
        """Creates or configures the balancer, and returns the ports that it keeps publishing."""
        current, before = self.observed.containers.get(name), self.observed.record
        if current and before and before.balancer == name:
            wanted = balancer_layout.published(self.record, self.observed.engine)
            fits = {self.record.api_binding} <= set(current.published) <= set(wanted)
            if current.ours and fits and before.balancer_image == self.record.balancer_image:
                if self.observed.balancer_layout != balancer_layout.fingerprint(self.record):
                    self.plan.then(Step(Action.CONFIGURE_BALANCER, name))
                return current.published
            forgets = self.record.balancer_forgets and self.power[name] is Power.STOPPED
            if not current.ours and not shrinking and not forgets and _adopted_balancer_serves(before, self.record):
                # It knows only the ports that it was made with, so a forwarder could add none.
                return wanted
            for port in current.published:
                if port.protocol != "tcp":
                    message = f"The balancer {name} must be replaced, but it carries {port}, and ours is TCP only."
                    raise refusal("adopted_balancer", message, "Create the cluster again, without that port.", name)
        self.plan.then(Step(Action.CREATE_BALANCER, name))
        self.power[name] = Power.STOPPED
        self._balancer_is_ours = True
        return ()

    def _port_forwarder(self, name: str, on_balancer: Collection[Port]) -> None:
        record, observed = self.record, self.observed
        ports, current = balancer_layout.forwarded(record, observed.engine, on_balancer), observed.containers.get(name)
        if current and observed.record:
            leads_there = record.network in current.addresses and observed.forwarder_target == record.balancer_address
            same_image = observed.record.balancer_image == record.balancer_image
            if set(current.published) == ports and leads_there and same_image and Task.ATTACH not in record.unfinished:
                return
        if ports or current:
            self.plan.then(Step(Action.PUBLISH_PORTS, name))
            self.power[name] = Power.STOPPED
        if not ports:
            self.power.pop(name, None)

    def create(self, nodes: Iterable[ContainerNode]) -> None:
        missing = [node.name for node in nodes if node.name not in self.power]
        self.plan.each(Action.CREATE, missing)
        self.power.update(dict.fromkeys(missing, Power.STOPPED))

    def start(self, names: Iterable[str | None]) -> None:
        """Starts the containers all at once: a control plane alone would wait for a quorum that needs the next."""
        steps = []
        desired = [name for name in names if name]
        if self.record.balancer in desired and self.record.port_forwarder in self.power:
            desired.append(str(self.record.port_forwarder))
        if self._capabilities.renews_at_start:
            down = [
                n for n in desired if n in self.damaged_files and self.power[n] in (Power.STOPPED, Power.RESTARTING)
            ]
            self.repair_files(down)
            self.power.update(dict.fromkeys(down, Power.STOPPED))
        self._once_each(Action.DISCONNECT_NETWORK, desired, self._to_disconnect)
        stopped = [name for name in desired if name in self.stale and self.power[name] is Power.STOPPED]
        self._once_each(Action.RECREATE, stopped, self._outdated)
        self.plan.each(Action.RECONFIGURE, stopped)
        self.stale.difference_update(stopped)
        for name in desired:
            service = self.observed.services.get(name)
            if self.power[name] is not Power.STARTED:
                steps.append(Step(Action.UNPAUSE if self.power[name] is Power.PAUSED else Action.START, name))
            elif service and name not in {*self.acted_on, *self.damaged_files} and self._needs_restart(name, service):
                steps.append(Step(Action.RESTART_SERVICE, name))
            self.power[name] = Power.STARTED
        # Another tool's balancer may look its nodes up only once, and they have names only while they run.
        last = [step for step in steps if step.node == self.record.balancer and not self._balancer_is_ours]
        # If either loses a race for a port in a new cluster, it removes both.
        last += [step for step in steps if step.node == self.record.port_forwarder and self.observed.record is None]
        self.plan.together(step for step in steps if step not in last)
        self.plan.together(last)
        self._once_each(Action.CONNECT_NETWORK, [n for n in desired if n not in self._outdated], self._to_connect)
        self.acted_on.update(step.node for step in steps if step.node)

    def _once_each(self, action: Action, names: Sequence[str], pending: set[str]) -> None:
        """Adds a step for those of the nodes that are pending, which they then no longer are."""
        self.plan.each(action, [name for name in names if name in pending])
        pending.difference_update(names)

    def repair_files(self, names: Sequence[str]) -> None:
        self.plan.together([Step(Action.REPAIR_FILES, name, ", ".join(self.damaged_files.pop(name))) for name in names])
        self.acted_on.update(names)

    def stop(self, names: Iterable[str]) -> None:
        running = [name for name in names if self.power.get(name, Power.STOPPED) is not Power.STOPPED]
        self.plan.each(Action.STOP, running)
        self.power.update(dict.fromkeys(running, Power.STOPPED))

    def take_down(self, node: ContainerNode, *, restarting: bool) -> None:
        """Stops one node of a cluster that must go on, after moving leadership away from it."""
        store = self.datastore or self.observed.datastore
        member = store.member_of(node)
        stays_up = policy.can_roll(store) if restarting else store.quorum
        if member and stays_up and self.power[node.name] is Power.STARTED:
            # The step checks again, but only as for a restart, which it allows with fewer than three voters.
            if self.datastore or not policy.can_roll(store):
                policy.check_downtime(store, member, "Restarting" if restarting else "Stopping")
            self.plan.then(Step(Action.TRANSFER_LEADERSHIP, node.name))
        self.stop([node.name])

    def stop_failed_stale(self) -> None:
        """Stops at once the failing nodes that lack a new setting, since the old one may be why they fail."""
        observed, store = self.observed, self.observed.datastore
        needed = {member.node for member in store.voters if policy.holds_quorum(store, member)}
        working = {name for name, service in observed.services.items() if service.running and (observed.api or needed)}
        # A damaged file may be why etcd or the API does not answer us, and then no wait for them would end.
        mute = set() if observed.api and store.quorum else set(self.damaged_files)
        # Only members are restarted in turn later.
        new = {node.name for node in self.record.in_phase(Phase.BOOTSTRAPPING, Phase.JOINING) if node.outdated}
        self.stop(sorted(self.stale - (((working - new) | needed) - mute)))

    def restart(self, node: ContainerNode) -> None:
        self.take_down(node, restarting=True)
        self.start([node.name])
        if node.is_control_plane:
            self.await_datastore([node])

    def bootstrap(self) -> None:
        """Makes the CA, and starts a new cluster on its first control planes."""
        first = [node.name for node in self.record.in_phase(Phase.BOOTSTRAPPING)]
        self.plan.then(Step(Action.CREATE_CA, first[0]))
        self.plan.each(Action.BOOTSTRAP, first)
        self.plan.then(Step(Action.CONFIGURE, first[0]))
        self.acted_on.update(first)
        self.datastore = None

    def await_datastore(self, nodes: Iterable[ContainerNode]) -> None:
        awaited = tuple(node.name for node in nodes if node.is_control_plane)
        self.plan.together([Step(Action.AWAIT_DATASTORE, awaited=awaited)])
        self.datastore = None

    def check_nodes_admitted(self) -> None:
        """Refuses if a webhook keeps Nodes from registering, unless this plan may bring its backend back."""
        if self.observed.api and not self.acted_on:
            webhooks.check_admits_nodes(self.observed.api.webhooks)

    def forget(self, nodes: Sequence[ContainerNode]) -> None:
        """Removes the member and the Node of nodes that will join again. A dead member goes before a new one comes."""
        known = [node for node in nodes if self._may_be_known(node)]
        for node in policy.removal_order(known, self.observed.view_of):
            self._remove_member(node)
        self.plan.each(Action.REMOVE_NODE, [node.name for node in known])

    def join(self, nodes: Sequence[ContainerNode], alongside: Iterable[Step] = ()) -> None:
        """Creates and starts the nodes, then joins the workers together and the control planes one at a time."""
        if nodes:
            self.check_nodes_admitted()
        self.create(nodes)
        self.start(node.name for node in nodes)
        self.plan.together([*alongside, *(Step(Action.JOIN, n.name) for n in nodes if not n.is_control_plane)])
        for node in nodes:
            if node.is_control_plane:
                if self.datastore:
                    policy.check_addition(self.datastore, node.name)
                self.plan.then(Step(Action.JOIN, node.name))
                self.datastore = None
        self.acted_on.update(node.name for node in nodes)

    def remove(self, nodes: Sequence[ContainerNode], removal: Removal) -> None:
        """Drains and removes the nodes one at a time, or refuses if quorum or data would be lost."""
        for node in nodes:
            self._check_removable(node, nodes, removal)
        staying = [node for node in self.record.nodes if node not in nodes]
        if any(not n.is_control_plane for n in nodes) and all(n.is_control_plane for n in staying):
            known = [self.observed.kube_node(node.name) for node in staying]
            if any(node is None or CONTROL_PLANE_TAINT in node.labels_and_taints.taints for node in known):
                self.plan.then(Step(Action.OPEN_CONTROL_PLANES))
        for node in policy.removal_order(nodes, self.observed.view_of):
            if removal.drain and node.phase is Phase.MEMBER:
                self.plan.then(Step(Action.DRAIN, node.name))
            if node.phase is not Phase.LEAVING:
                self.plan.then(Step(Action.PREPARE_REMOVAL, node.name))
            before = balancer_layout.fingerprint(self.record)
            self.record = self.record.without_node(node.name)
            if self._balancer_is_ours and balancer_layout.fingerprint(self.record) != before:
                self.plan.then(Step(Action.CONFIGURE_BALANCER, self.record.balancer))
            self._remove_member(node)
            self.plan.then(Step(Action.REMOVE_NODE, node.name))
            self.plan.then(Step(Action.REMOVE, node.name))
            self.power.pop(node.name, None)
            self.removed.add(node.name)

    def uncordon(self, nodes: Iterable[ContainerNode]) -> None:
        """Lifts a cordon left by a drain that was cut short."""
        known = [self.observed.kube_node(node.name) for node in nodes if node.phase is Phase.MEMBER]
        self.plan.each(Action.UNCORDON, [node.name for node in known if node and node.labels_and_taints.our_cordon])

    def restart_crashed_pods(self, nodes: Iterable[ContainerNode]) -> None:
        """Replaces the add-ons' pods that have crashed on these nodes, unless the plan restarts their kubelet."""
        steps = [
            Step(Action.RESTART_PODS, node.name, pod)
            for node in nodes
            for pod in crashed_pods(program for program in self.programs if program.node == node.name)
            if node.name not in self.acted_on
        ]
        self.plan.together(steps)
        self.acted_on.update(str(step.node) for step in steps)

    def await_ready(self, names: Iterable[str]) -> None:
        running = {name for name in names if self.power.get(name) is Power.STARTED}
        awaited = tuple(node.name for node in self.record.nodes if node.name in running)
        self.plan.together([Step(Action.AWAIT_READY, awaited=awaited)])

    def _needs_restart(self, name: str, service: Service) -> bool:
        """Returns whether the service is down, or one of its components has crashed.

        A new kubelet starts a crashed component at once, where the old one may wait five minutes.
        """
        phase = self.record.node(name).phase if self.record.has_node(name) else None
        crashed = any(
            program.node == name and program.name in STATIC_PODS and not program.running and program.has_own_fault
            for program in self.programs
        )
        stuck = bool(service.components_down) and name not in healing.still_starting(self.observed)
        if phase is Phase.BOOTSTRAPPING:
            return crashed
        return phase is Phase.MEMBER and (crashed or stuck or not service.running)

    def _may_be_known(self, node: ContainerNode) -> bool:
        """Returns whether the cluster may still have a Node or a member under this name."""
        recorded = self.observed.record is not None and self.observed.record.has_node(node.name)
        # An adopted cluster may have lost containers before we kept a record of them.
        unseen = self.record.adopted and not self.observed.datastore.quorum
        return recorded or unseen or bool(self.observed.kube_node(node.name) or self.observed.datastore.member_of(node))

    def _remove_member(self, node: ContainerNode) -> None:
        if not node.is_control_plane:
            return
        if self.datastore:
            member = self.datastore.member_of(node)
            if member is None:
                return
            policy.check_removal(self.datastore, member)
            self.datastore = self.datastore.without(member)
        self.plan.then(Step(Action.REMOVE_MEMBER, node.name))

    def _check_removable(self, node: ContainerNode, going: Sequence[ContainerNode], removal: Removal) -> None:
        staying = [n for n in self.record.control_planes if n not in going and n.phase is not Phase.LEAVING]
        if not staying:
            raise refusal(
                "last_control_plane",
                f"{node.name} is the last control plane, and the cluster's data would go with it.",
                "Add another first, or run cluster with state: absent to remove the whole cluster.",
                node.name,
            )
        if self.observed.api and node.phase is not Phase.LEAVING:
            with_files = self.observed.paths_with_files.get(node.name)
            local_data.check_removable(node.name, self.observed.api.local_data, with_files, removal)


def _adopted_balancer_serves(before: Record, after: Record) -> bool:
    """Returns whether another tool's balancer can stay. It finds nodes by name, so the names must be the same."""

    def shape(record: Record) -> object:
        balanced = [node.name for node in record.nodes] if len(balancer_layout.backends(record)) > 1 else []
        return [n.name for n in record.control_planes], balancer_layout.published(record), balanced

    return shape(before) == shape(after) and before.balancer_image == after.balancer_image
