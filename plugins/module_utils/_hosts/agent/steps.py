"""The steps that build, heal and remove a node on this host. Each checks again what its plan relied on."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from ..._core.deadline import NotYetError, attempt
from ..._core.errors import DeadlineError, KubeError, Problem, RefusalError, ReplanError, refusal
from ..._kube import local_data, nodes
from ..._model.certificates import due_leaves
from ..._model.datastore import FEWEST_VOTERS_FOR_ROLLING, SQLITE, check_addition, check_downtime, check_removal
from ..._model.labels import LabelsAndTaints
from ..._model.local_data import check_removable, lost, may_be_on
from ..._model.node import Node, Phase, Role
from ..._model.spec import Removal
from ..model.state import Data, HostRecord
from ..system.facts import booted_at
from . import saved_labels, waits
from .local_node import Local, read_record

_CLEAN_UP_SECONDS = 10
# Kubernetes gives a silent node 50 seconds, from when its controller has a leader.
_NODE_GRACE_SECONDS = 90


@dataclass
class Outcome:
    changed: bool = False
    # For the cluster's later orders.
    learned: dict[str, Any] = field(default_factory=dict)
    # When the host booted and when its node started, if that has been awaited.
    start: tuple[float, float] | None = None
    warnings: list[Problem] = field(default_factory=list)


class Steps:
    """Each public method is the step of that name. The node is the order's subject, which may be another host."""

    def __init__(self, local: Local, order: Data, outcome: Outcome) -> None:
        self._local, self._order, self._outcome = local, order, outcome
        self._distribution, self._deadline = local.distribution, local.deadline
        self._data, self._learned = order["data"], order.get("learned", {})
        self._node = Node(order["node"], Role(self._data["role"]), self._data["address"])
        self._settings = self._data.get("settings")

    def resolve_version(self) -> None:
        self._outcome.learned["version"] = self._distribution.resolve_version(self._data["package"], self._settings)

    def install(self) -> None:
        package = self._data["package"]
        if self._learned.get("version"):
            package = {**package, "version": self._learned["version"]}
        self._local.unmark()
        self._local.save(self._record(Phase(self._data["phase"])))
        self._local.receive(self._order.get("uploads", {}), package)
        # A join that a killed run began goes on by itself, and stopping a voter may cost quorum.
        found = self._distribution.installation() if self._data.get("trying") else None
        if found and found.joined:
            raise ReplanError(f"{self._node.name} has joined meanwhile.")
        self._distribution.install(self._node, package, self._settings)

    def found(self) -> None:
        self._distribution.found(self._node, self._settings, self._marks)
        self.await_service()

    def invite(self) -> None:
        names, again = self._data["names"], self._data.get("again")
        # One that comes back after a restore may already be half-way in.
        if self._node.is_control_plane and not again:
            check_addition(self._distribution.store().settled(self._deadline, whole=True), names[0])
        for name in names:
            self._distribution.forget_node(self._local.admin, name)
        invite = self._distribution.invite_back if again else self._distribution.invite
        invitation = invite(self._data["through"], control_plane=self._node.is_control_plane)
        self._outcome.learned["invitation"], self._outcome.changed = invitation, False

    def join(self) -> None:
        self._distribution.join(self._node, self._settings, self._marks, self._learned["invitation"])
        self.await_service()

    def configure(self) -> None:
        self._local.receive(self._order.get("uploads", {}), self._data["package"])
        self._distribution.configure(self._node, self._data["package"], self._settings)
        before = read_record(self._local.host)
        self._local.save(replace(before, settings=self._settings["kept"]) if before else self._record(Phase.MEMBER))

    def start(self) -> None:
        if self._settings:
            self._reconfigure()
        self._distribution.start(self._data.get("servers", ()), bounce=self._data.get("bounce", False))

    def stop(self) -> None:
        self._distribution.stop()

    def restart(self) -> None:
        if self._node.is_control_plane:
            self.hand_over()
        if self._settings:
            self._reconfigure()
        self._distribution.start(self._data.get("servers", ()), bounce=True)
        self.await_service()
        self._check_renewed()

    def renew_certificates(self) -> None:
        self.restart()

    def migrate_datastore(self) -> None:
        def copied() -> None:
            if self._distribution.store().observe(self._deadline).type == SQLITE:
                raise NotYetError("it is still copying")

        self._distribution.migrate_datastore()
        self.await_service()
        self._deadline.poll(copied, f"{self._node.name} to move from SQLite to etcd")

    def set_addon(self) -> None:
        changed = self._distribution.set_addon(self._local.admin, self._data["addon"], self._data["arguments"])
        self._outcome.changed = changed

    def mark(self) -> None:
        kube, name, data = self._local.admin, self._node.name, self._data

        def as_asked(marks: LabelsAndTaints) -> LabelsAndTaints:
            wanted = marks.wanting(data["labels"], data["taints"])
            # A plan made while the API was down could not compare them.
            self._outcome.changed = wanted != marks
            return wanted

        if "marks" not in data:
            nodes.mark_once_registered(kube, name, as_asked, self._deadline)
            return
        # A plan made while the API was down does not know what the old Node had.
        saved = self._deadline.poll(lambda: saved_labels.read(kube, self._deadline), "the API").get(name)
        given = saved.overridden(**data["asked"]) if saved else self._marks
        nodes.mark_once_registered(kube, name, lambda marks: marks.after_joining(given), self._deadline)
        saved_labels.drop(kube, name, self._deadline)

    def drain(self) -> None:
        kube, name, removal = self._local.admin, self._node.name, Removal(**self._data["removal"])
        staying = self._data["staying"]
        if not staying:
            check_removable(name, local_data.in_cluster(kube, self._deadline), self._data["paths_with_files"], removal)
        if not removal.drain:
            self._outcome.changed = False
            return
        alive, ignore = self._ready_address() is not None, removal.ignore_disruption_budgets
        try:
            nodes.drain(kube, name, self._deadline, ignore_budgets=ignore, alive=alive, staying=staying)
        except KubeError:
            attempt(lambda: nodes.uncordon(kube, name, self._deadline.overtime(_CLEAN_UP_SECONDS)))
            raise

    def uncordon(self) -> None:
        nodes.uncordon(self._local.admin, self._node.name, self._deadline)

    def hand_over(self) -> None:
        datastore = self._distribution.store()
        store = datastore.observe(self._deadline)
        member = store.member_of(self._node)
        if member and member.healthy and store.healthy_voters != store.voters:
            store = datastore.settled(self._deadline, whole=True)
            member = store.member_of(self._node)
        if member and store.quorum and len(store.voters) >= FEWEST_VOTERS_FOR_ROLLING:
            check_downtime(store, member, "Stopping")
        if member:
            # Without it the others hold an election, which only takes longer.
            attempt(lambda: datastore.hand_over(store, member, self._deadline))

    def release(self) -> None:
        datastore = self._distribution.store()
        store = datastore.observe(self._deadline)
        member = store.member_of(self._node)
        if member and store.quorum:
            check_removal(store, member)
            attempt(lambda: datastore.hand_over(store, member, self._deadline))
        self._distribution.release()

    def remove_member(self) -> None:
        datastore = self._distribution.store()
        member = datastore.settled(self._deadline).member_of(self._node)
        if member and member.healthy and self._data.get("replacing") and self._node.address not in member.hosts:
            raise self._name_clash(member.hosts[0])
        datastore.remove(lambda store: store.member_of(self._node), self._deadline)

    def remove_node(self) -> None:
        if self._data.get("replacing"):
            self._await_namesake_gone()
        if self._node.is_control_plane:
            # While it ran, it may have added itself again.
            self.remove_member()
        kube, name, rejoining = self._local.admin, self._node.name, self._data["rejoining"]
        (saved_labels.save if rejoining else saved_labels.drop)(kube, name, self._deadline)
        if self._data.get("wiped"):
            held = may_be_on(name, local_data.in_cluster(kube, self._deadline))
            self._outcome.warnings += lost(name, "has lost its installation", held)
        nodes.delete_node(kube, name, self._deadline, rejoining=rejoining)
        self._distribution.forget_node(kube, name)

    def uninstall(self) -> None:
        record = read_record(self._local.host)
        # One that never joined must go on saying so, or its own authority would pass for a cluster's.
        if record and record.phase is Phase.MEMBER:
            self._local.amend(phase=Phase.LEAVING)
        self._distribution.uninstall()
        self._local.forget()

    def await_service(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        service = waits.await_service(self._local, self._node, meanwhile)
        record = read_record(self._local.host)
        if record and self._distribution.settle(self._node, self._settings or {"kept": record.settings}):
            service = waits.await_service(self._local, self._node)
        self._local.amend(phase=Phase.MEMBER, unproven=False)
        self._outcome.start = booted_at(self._local.host), service.started_at

    def await_ready(self) -> None:
        self._outcome.learned["dns"] = waits.await_ready(self._local, self._data)

    def await_dns(self) -> None:
        waits.await_dns(self._learned.get("dns", {}), self._deadline)

    @property
    def _marks(self) -> LabelsAndTaints:
        return LabelsAndTaints(**self._data["marks"])

    def _record(self, phase: Phase) -> HostRecord:
        return HostRecord(
            self._order["cluster"], self._distribution.name, self._node.role, phase, self._settings["kept"]
        )

    def _reconfigure(self) -> None:
        """The record comes first, so that a run that is cut short still owes the restart."""
        self._local.amend(settings=self._settings["kept"], unproven=True)
        self._distribution.reconfigure(self._node, self._settings)
        if self._data.get("renew"):
            self._distribution.renew(self._data["renew"])

    def _check_renewed(self) -> None:
        found = self._distribution.installation() if self._data.get("renew") else None
        names = [leaf.name for leaf in due_leaves(found.certificates if found else (), time.time())]
        if names:
            raise KubeError(f"{self._distribution.name} has not renewed {', '.join(names)}.")

    def _ready_address(self) -> str | None:
        """None unless the API takes its Node to be Ready."""
        status = (self._local.admin.get(f"{nodes.NODES}/{self._node.name}", self._deadline) or {}).get("status", {})
        ready = any(c["type"] == "Ready" and c["status"] == "True" for c in status.get("conditions", ()))
        addresses = (entry["address"] for entry in status.get("addresses", ()) if entry["type"] == "InternalIP")
        return next(addresses, "") if ready else None

    def _await_namesake_gone(self) -> None:
        """A node that has just died still passes for Ready."""
        address = self._ready_address()

        def gone() -> None:
            if self._ready_address() not in (None, self._node.address):
                raise NotYetError("it is Ready")

        if address not in (None, self._node.address):
            try:
                self._deadline.within(_NODE_GRACE_SECONDS).poll(gone, self._node.name, 2)
            except DeadlineError as error:
                raise self._name_clash(str(address)) from error

    def _name_clash(self, address: str) -> RefusalError:
        remedy = "Rename the host. If that node has only just died, run again in a minute."
        return refusal("name_clash", f"A working node at {address} is also named {self._node.name}.", remedy)
