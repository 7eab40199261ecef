"""What each step does to the simulated engine, in the order in which _runs and the distributions do it.

A step is a generator. It yields after each effect, where the run may be killed, and WAITING while it polls.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Damage
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import adoption, healing
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.steps import WAITS
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import (
    DeadlineError,
    KubeError,
    RefusalError,
    ReplanError,
    refusal,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import (
    FEWEST_VOTERS_FOR_ROLLING,
    check_addition,
    check_downtime,
    check_quorum,
    check_removal,
    majority,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._model.local_data import check_removable
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase
from support.simulation.engine import Box, Data, Identity, load_layout
from support.simulation.seeing import claims_of

WAITING = object()
# They touch nothing that the simulation has.
_IDLE = {Action.WRITE_KUBECONFIG, Action.OPEN_CONTROL_PLANES, Action.STAGE}
_ONLY_RECORDED = {Action.LIFT_CORDONS, Action.READDRESS_NODES, Action.RENEW_CERTIFICATES}
_RESTARTS = {Action.STOP, Action.UPGRADE, Action.RESTART_SERVICE, Action.MIGRATE_DATASTORE}
# Pinning addresses stops the whole cluster.
_PINNING = {Action.TAKE_OVER, Action.ATTACH}


def until(condition, what):
    while not (result := condition()):
        try:
            yield WAITING
        except DeadlineError as error:
            raise DeadlineError(f"Timed out waiting for {what}.") from error
    return result


class Steps:
    """The steps that are alike on every distribution. Each public method is the step of that name."""

    def __init__(self, engine, plan, observed, removal, archive=None):
        self.engine, self.plan, self.observed, self.removal, self.archive = engine, plan, observed, removal, archive
        self.current = plan.record
        self.holders = {name for name, container in observed.containers.items() if container.role or container.ours}
        self.finished, self.cleared = set(), set()
        # The store that a restore is making.
        self.restored = None

    def apply(self, *, may_restart):
        for place, wave in enumerate(self.plan.waves):
            pinning = any(step.action in _PINNING for later in self.plan.waves[place:] for step in later)
            # Stopping every container is an outage by nature.
            stopped = {step.node for step in wave if step.action is Action.STOP}
            running = {name for name, box in self.engine.boxes.items() if box.running}
            whole = may_restart and len(stopped) > 1 and (self.engine.balancer in stopped or running <= stopped)
            errors = self._take_together(wave, may_restart=may_restart, outage=pinning or whole)
            for error in sorted(errors, key=lambda error: not isinstance(error, (ReplanError, RefusalError))):
                raise error

    def _take_together(self, wave, *, may_restart, outage):
        engine, errors, waiting = self.engine, [], []
        engine.begin_wave()
        active = [(step, self._work(step)) for step in wave]
        while active:
            able = [entry for entry in active if entry not in waiting]
            if not able and engine.wait():
                waiting.clear()
                continue
            step, work = entry = engine.random.choice(able or active)
            title = f"{step.action.value} {step.node or step.subject or ' '.join(step.awaited)}"
            try:
                done = next(work) if able else work.throw(DeadlineError("Timed out."))
            except (StopIteration, KubeError) as end:
                active.remove(entry)
                if isinstance(end, KubeError):
                    engine.log.append(f"    {title} fails: {end}")
                    errors.append(end)
                continue
            if done is WAITING:
                waiting.append(entry)
            else:
                waiting.clear()
                # A recovery that was cut short is done again, which restarts the only member.
                again = step.action is Action.RECOVER and bool(self.plan.record.recovering_on)
                restarting = again or (may_restart and step.action in _RESTARTS)
                engine.effect(f"{title}: {done}", restarting=restarting, outage=outage)
        return errors

    def _work(self, step):
        if step.action in _ONLY_RECORDED:
            yield from self._api()
            yield from self._save(self.current.finishing(Task(step.action.value)))
        elif step.action in WAITS:
            yield from getattr(self, step.action.value, self.await_ready)(step.awaited)
        elif step.action is Action.DRAIN:
            yield from self.drain(step.node, staying=step.staying)
        elif step.action not in _IDLE:
            yield from getattr(self, step.action.value)(*filter(None, [step.node or step.subject]))

    # Plumbing

    def _save(self, record):
        """The copies are written at once, so a kill may leave any of them behind."""
        self.current = replace(record, generation=record.generation + 1)
        names = sorted(self.holders & self.engine.boxes.keys())
        if not self.holders:
            return
        if not names:
            raise KubeError("No container takes the record.")
        first = self.engine.random.choice(names)
        for part in ([first], names):
            for name in self.engine.boxes.keys() & part:
                self.engine.record_holder(name).record = self.current
            yield f"record {self.current.generation} on {'all' if part is names else first}"

    def _add_holder(self, name):
        self._box(name)
        self.holders.add(name)
        self.current = replace(self.current, generation=max(1, self.current.generation))
        self.engine.record_holder(name).record = self.current
        yield "record"

    def _box(self, name, *, running=False):
        box = self.engine.boxes.get(name)
        if box is None or (running and not box.running):
            raise KubeError(f"The container {name} is gone or stopped.")
        return box

    def _inside(self, name):
        """For a command in a running node."""
        return self._box(name, running=True), self.engine.data[name], self.engine.identities[name]

    def _api(self, avoid=None):
        return (yield from until(lambda: self.engine.find_api(self.current, avoid), "the API"))

    def _settled(self, avoid=None, *, whole=False):
        def look():
            store = self.engine.datastore(self.current, avoid)
            return store.quorum and not (whole and store.healthy_voters != store.voters)

        with suppress(DeadlineError):
            yield from until(look, "etcd")
        return self.engine.datastore(self.current, avoid)

    def _unseat(self, find, avoid=None):
        store = yield from self._settled(avoid)
        check_quorum(store, "remove the member")
        member = find(store)
        if member:
            check_removal(store, member)
            self.engine.view(self.current, avoid)[0].store.unseat(member.id)
            yield "member removed"

    def _registered(self, name):
        yield from until(lambda: name in getattr(self.engine.kubelets().get(name), "nodes", ()), f"the Node {name}")

    # Network, containers and volumes

    def record(self):
        yield from self._save(self.current)

    def create_network(self, name):
        if self.observed.record is None:
            self.holders.clear()
            self.engine.boxes.pop(self.engine.balancer, None)
        self.engine.networks[name] = self.current.subnet
        self.engine.our_networks.add(name)
        yield "created"

    def attach(self, network):
        if network not in self.engine.networks:
            yield from self.create_network(network)
        wanted = {
            self.current.balancer: self.current.balancer_address,
            **{n.name: n.address for n in self.current.nodes},
        }
        for name in (name for name in self.observed.containers if name in wanted):
            self._box(name).network = None
            yield f"{name} off its network"
            box = self._box(name)
            box.network, box.address, box.pinned = network, wanted[name], True
            yield f"{name} pinned"
        yield from self._save(self.current.finishing(Task.ATTACH))

    def create_balancer(self, name):
        self.holders.discard(name)
        if self.engine.boxes.pop(name, None):
            yield "removed"
        self.engine.boxes[name] = Box(None, "haproxy", self.current.network, self.current.balancer_address)
        yield "created"
        yield from self.configure_balancer(name)
        yield from self._add_holder(name)

    def configure_balancer(self, name):
        load_layout(self._box(name), self.current)
        yield "configured"

    def create(self, name, image=None):
        engine, node = self.engine, self.current.node(name)
        if node.phase is Phase.JOINING and engine.identities.pop(name, None):
            yield "identity removed"
        engine.data.setdefault(name, Data())
        engine.identities.setdefault(name, Identity())
        yield "volumes"
        engine.boxes[name] = Box(node.role, image or self.current.image, self.current.network, node.address)
        yield "container"
        yield from self._add_holder(name)

    def start(self, name):
        if self._box(name).network not in self.engine.networks:
            raise KubeError(f"The network of {name} is gone.")
        self.engine.start(name)
        yield "started"

    def stop(self, name):
        if name in self.engine.boxes:
            self.engine.kill(name)
            yield "stopped"

    def remove(self, name):
        if name not in self.engine.dismissed:
            self.engine.violated("no data removed unasked", f"{name} is removed")
        yield from self.remove_container(name)
        for suffix in self.engine.capabilities.volumes:
            yield from self.remove_volume(f"{name}-{suffix}")
        yield from self._save(self.current.without_node(name))

    def remove_container(self, name):
        self.holders.discard(name)
        if name in self.engine.boxes:
            if not self.engine.boxes[name].ours:
                self.engine.erase_volumes(name)
            self.engine.delete(name)
            yield "removed"

    def remove_volume(self, volume):
        name, _dash, suffix = volume.rpartition("-")
        volumes = self.engine.identities if suffix in self.engine.capabilities.identity_volumes else self.engine.data
        if volumes.pop(name, None):
            if volumes is self.engine.data:
                self.engine.erase_volumes(name)
            yield f"{volume} removed"

    def remove_network(self, name):
        self.engine.our_networks.discard(name)
        self.engine.networks.pop(name, None)
        yield "removed"

    # Joining and leaving

    def configure(self, _name):
        yield from self._api()

    def finish(self, name):
        yield from self._finish(name)
        self.finished.add(name)
        founders = self.current.in_phase(Phase.FOUNDING)
        if all(founder.name in self.finished for founder in founders):
            record = self.current
            for founder in founders:
                record = record.with_node(founder.name, phase=Phase.MEMBER)
            yield from self._save(record)

    def join(self, name):
        node = self.current.node(name)
        if node.is_control_plane:
            check_addition((yield from self._settled(name, whole=True)), name)
        if name in (yield from self._api(name)).nodes:
            yield from self.remove_node(name)
        try:
            yield from self._join(node)
        except KubeError:
            store = self.engine.datastore(self.current, name)
            if not (node.is_control_plane and store.member_of(node) and not store.learner_of(node)):
                with suppress(KubeError):
                    yield from self._abandon(name)
                with suppress(KubeError):
                    yield from self._unseat(lambda store: store.learner_of(node), name)
            raise
        yield from self._save(self.current.with_node(name, phase=Phase.MEMBER))

    def reconfigure(self, name):
        yield from self._reconfigure(name)
        yield from self._save(self.current.with_node(name, stale=False))

    def _reconfigure(self, name):
        self._box(name)
        yield "settings"

    def hand_over(self, name):
        store = self.engine.datastore(self.current)
        member = store.member_of(self.current.node(name))
        if member and len(store.voters) >= FEWEST_VOTERS_FOR_ROLLING:
            check_downtime(store, member, "Stopping")
        yield "handed over"

    def drain(self, name, *, staying):
        if not staying:
            yield from self._check_may_leave(name)
        (yield from self._api()).edit_node(name, cordoned=True)
        yield "cordoned"

    def uncordon(self, name):
        (yield from self._api()).edit_node(name, cordoned=False)
        yield "uncordoned"

    def release(self, name):
        yield from self._check_may_leave(name)
        yield from self._save(self.current.with_node(name, phase=Phase.LEAVING))

    def _check_may_leave(self, name):
        if name in self.cleared:
            return
        yield from self._api()
        check_removable(name, claims_of(self.engine), (), self.removal)
        if self.current.node(name).is_control_plane:
            store = yield from self._settled()
            member = store.member_of(self.current.node(name))
            if member:
                check_removal(store, member)
        self.cleared.add(name)

    def remove_member(self, name):
        yield from self._unseat(lambda store: store.member_of(self.current.node(name)))

    def remove_node(self, name):
        node, box = self.current.node(name), self.engine.boxes.get(name)
        if node.phase is Phase.LEAVING:
            yield from self.stop(name)
        elif box and box.running:
            yield from self._abandon(name)
        if node.is_control_plane:
            yield from self.remove_member(name)
        (yield from self._api(name)).delete_node(name)
        yield "Node deleted"

    # Waits

    def await_datastore(self, names):
        def answers():
            for name in names:
                self._box(name, running=True)
            store = self.engine.datastore(self.current)
            self._check_for_surprises(store)
            members = [store.member_of(self.current.node(name)) for name in names]
            healthy = store.quorum and all(member and member.healthy for member in members)
            return healthy and self.engine.apis().keys() >= set(names) and self.engine.find_api(self.current)

        yield from until(answers, "etcd and the API")

    def _check_for_surprises(self, store):
        record, before = self.current, self.observed
        now = replace(before, datastore=store)
        misplaced = adoption.is_misplaced(record, now, self.engine.capabilities)
        if misplaced and adoption.shifted(record, now) != adoption.shifted(record, before):
            raise ReplanError("Members have moved.")
        for node in record.in_phase(Phase.MEMBER):
            if healing.is_removed_member(node, record, now) and not healing.is_removed_member(node, record, before):
                raise ReplanError(f"{node.name} is no longer a member.")

    def await_ready(self, names):
        yield from self._api()
        for name in names:
            yield from self._registered(name)
        yield from until(lambda: self.engine.datastore(self.current).quorum, "quorum")

    # Recovering, upgrading and restoring

    def recover(self):
        before, engine = self.current, self.engine
        chosen = before.recovering_on or (yield from self._most_advanced())
        if chosen is None:
            yield from self.await_datastore(())
            return
        record = self.current
        for node in record.in_phase(Phase.MEMBER):
            if node.is_control_plane and node.name != chosen:
                record = record.with_node(node.name, phase=Phase.JOINING)
        yield from self._save(replace(record, recovering_on=chosen))
        for other in self.current.control_planes:
            if other.name != chosen and other.name in engine.boxes:
                yield from self._silence(other.name)
        box, data, identity = yield from self._hold(chosen)
        if data.replica is None:
            raise KubeError(f"{chosen} has no data.")
        authority = data.replica.store.authority
        data.replica = engine.new_replica("etcd", chosen, box.address, authority=authority, source=data.replica)
        engine.succeed(data.replica.store)
        engine.remember()
        yield "rebuilt"
        identity.held = box.kubelet_off = box.pods_off = False
        yield "started"
        yield from self._save(replace(self.current, recovering_on=None))
        if self.current.nodes != before.nodes:
            raise ReplanError("The others must join again.")

    def _most_advanced(self):
        engine = self.engine
        names = [node.name for node in self.current.in_phase(Phase.MEMBER) if node.is_control_plane]
        store = yield from self._settled()
        if store.quorum:
            return None
        running = {name: engine.data[name].replica.writes for name in names if engine.member_runs(name)}
        silent = [self.current.node(name) for name in names if not engine.service_runs(name)]
        if any(engine.k3s and node.name in engine.boxes and engine.damage(node) is Damage.WIPED for node in silent):
            raise ReplanError("A member has lost its data.")
        if silent or len(running) >= majority(len(store.voters) or len(names)):
            raise refusal("member_unreachable", "A member is merely unreachable.", "Repair that, or delete it.")
        if not running:
            raise refusal("data_lost", "etcd does not start.", "Read its log.")
        chosen = max(running, key=running.get)
        engine.check_recovery(chosen)
        return chosen

    def snapshot(self, _path):
        check_quorum((yield from self._settled()), "take a snapshot")

    def begin_upgrade(self, image):
        yield from self._save(replace(self.current, upgrading_to=image, upgraded=()))

    def confirm_upgrade(self, name):
        yield from self._registered(name)
        yield from self.uncordon(name)
        record = self.current
        yield from self._save(replace(record, image=record.upgrading_to, upgraded=(*record.upgraded, name)))

    def finish_upgrade(self, _image):
        yield from self.begin_upgrade("")

    def settle(self):
        store = yield from self._api()
        for name in [name for name in store.nodes if not self.current.has_node(name)]:
            store.delete_node(name)
            yield f"{name} deleted"

    def finish_restore(self, _path):
        yield from self._save(replace(self.current, restoring="", restored=self.archive.snapshot.id))
