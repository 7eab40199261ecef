"""A simulated host as the real steps of _hosts/agent see it: its files, clock, API and datastore."""

from __future__ import annotations

import json
from contextlib import nullcontext

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent import local_node as on_host
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import (
    HostFacts,
    Offer,
    View,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import Module, SystemFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.needs import Needs
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube, api_error
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.node_leases import LEASES
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.nodes import NODES, labels_and_taints_of
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import DQLITE, SQLITE, Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.policy import check_quorum, check_removal
from support.simulation.api_status import api_of

_MODULES = dict.fromkeys(Needs().modules, Module(loaded=True, at_boot=True))


class Clock:
    """A deadline that passes once nothing more can happen."""

    remaining = 1

    def __init__(self, world):
        self._world = world

    def within(self, _seconds):
        return self

    overtime = within

    def watched(self, _watch):
        """A program that is down stays so, which ends the wait without a watch."""
        return nullcontext()

    def poll(self, check, what, _every=0):
        while True:
            try:
                return check()
            except NotYetError as reason:
                if not self._world.wait():
                    raise DeadlineError(f"Timed out waiting for {what}: {reason}") from reason


class Shell:
    """One step's session on a host, which ends if the host goes down."""

    def __init__(self, world, name, title="", *, restarting=False):
        self.world, self.name, self._title, self._restarting = world, name, title, restarting
        self._computer = world.computers[name]
        self._address = self._computer.address

    @property
    def computer(self):
        found = self.world.computers[self.name]
        if found is not self._computer or not (found.on and found.reachable) or found.address != self._address:
            raise KubeError(f"{self.name} is unreachable.")
        return found

    def did(self, what):
        self.world.effect(f"{self._title}: {what}", restarting=self._restarting)

    def hostname(self):
        return self.name

    def has(self, path):
        return self.read(path) is not None

    def read(self, path):
        return self.computer.files.get(path)

    def write(self, path, text):
        self.computer.files[path] = text
        self.did(path.rpartition("/")[2])

    def remove(self, path):
        if self.computer.files.pop(path, None):
            self.did(f"no {path.rpartition('/')[2]}")


class NodeApi(Kube):
    """Nodes, their Leases and their persistent volumes."""

    def __init__(self, shell):
        self._shell, self._world = shell, shell.world

    def send(self, method, path, body, _deadline):
        store = self._shell.computer and self._world.kubelets().get(self._shell.name)
        if store is None:
            raise api_error("", "the API does not answer")
        name = path.removesuffix("/status").rpartition("/")[2]
        if path == NODES:
            reply = {"items": [self._node(store, name) for name in store.nodes]}
        elif name == "persistentvolumes":
            reply = {"items": [_volume(name) for name in sorted(self._world.claims)]}
        elif "/configmaps/" in path:
            raise api_error("NotFound", name)
        elif not path.startswith((NODES, LEASES)):
            reply = {}
        elif name not in store.nodes:
            raise api_error("NotFound", name)
        elif path.startswith(LEASES):
            reply = {"spec": {"renewTime": "2100-01-01T00:00:00Z"}}
        else:
            reply = self._node(store, name)
            self._change(store, name, method, body)
        return json.dumps(reply)

    def check_node(self, name):
        store = self._world.apis().get(self._shell.name)
        if store is None or self._world.kubelets().get(name) is not store or name not in store.nodes:
            raise NotYetError(f"{name} is not ready")

    def _change(self, store, name, method, body):
        if method == "DELETE":
            store.delete_node(name)
        elif method == "PUT":
            store.edit_node(
                name, cordoned=labels_and_taints_of(body).cordoned, address=body["status"]["addresses"][0]["address"]
            )
        if method != "GET":
            self._shell.did(f"{method} {name}")

    def _node(self, store, name):
        node = store.nodes[name]
        annotations = {"evenkeel.kube/marks": '{"cordon": true}'} if node.cordoned else {}
        status = {
            "addresses": [{"type": "InternalIP", "address": node.address}],
            "conditions": [{"type": "Ready", "status": str(self._world.kubelets().get(name) is store)}],
            "nodeInfo": {"kubeletVersion": node.version},
        }
        metadata = {"name": name, "annotations": annotations, "labels": {}}
        return {"metadata": metadata, "spec": {"unschedulable": node.cordoned}, "status": status}


def _volume(node):
    term = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    return {"metadata": {"name": "volume"}, "spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}}


class OwnStore:
    """As EmbeddedEtcd, Sqlite and Dqlite see it from one host."""

    last_error = "it does not answer"

    def __init__(self, shell):
        self._shell, self._world = shell, shell.world

    def observe(self, _deadline=None):
        world, name, software = self._world, self._shell.name, self._shell.computer.software
        replica = software and software.replica
        if replica is None:
            return Datastore()
        store, serving = replica.store, world.serving()
        if store.kind == SQLITE:
            return Datastore((Member(0, name, (), node=name, healthy=name in serving),), type=SQLITE)
        if store.kind != DQLITE and not (name in world.connected() and getattr(replica.membership, "voter", False)):
            return Datastore()
        # dqlite's client finds the leader through any member that this one has heard of.
        led = name in serving or (store.kind == DQLITE and any(r.store is store for r in serving.values()))
        healthy = {r.number for r in serving.values() if r.store is store and led}
        names = {node.address: other for other, node in store.nodes.items() if name in serving}
        names[getattr(replica.membership, "address", "")] = name

        def member(number, membership):
            node = membership.node if store.kind != DQLITE else names.get(membership.address, "")
            flags = {
                "learner": not membership.voter,
                "leader": led and number == store.leader,
                "healthy": number in healthy,
            }
            return Member(
                number,
                node or (membership.node and membership.address),
                (f"raft://{membership.address}:1",),
                node=node,
                **flags,
            )

        members = store.members if led else replica.members
        return Datastore(tuple(member(*entry) for entry in members.items()), type=store.kind)

    def observe_when_stable(self, _deadline, *, all_voters=False):
        store = self.observe()
        while (all_voters or not store.quorum) and self._world.wait():
            store = self.observe()
        return store

    def remove(self, find, deadline):
        store = self.observe_when_stable(deadline)
        check_quorum(store, "remove the member")
        member = find(store)
        if member:
            check_removal(store, member)
            self._shell.computer.software.replica.store.remove_member(member.id)
            self._shell.did("member removed")

    def transfer_leadership(self, *_arguments):
        self._shell.did("handed over")


class LocalNode(on_host.LocalNode):
    @property
    def admin(self):
        return NodeApi(self.host)

    kubelet = admin

    def forget(self):
        self.delete_progress()
        self.host.computer.files = {}
        self.host.did("record deleted")


def gather_facts(distribution, leaving, offer):
    """Stands for gather_facts in _hosts/agent/facts.py."""
    shell, world, found = distribution.host, distribution.world, distribution.installation()
    address = shell.computer.address
    system = SystemFacts(
        shell.name, shell.name, (f"{address}/16",), address, world.now, architecture="amd64", modules=_MODULES
    )
    view = None
    if found and found.role is Role.CONTROL_PLANE and found.whole:
        store = world.apis().get(shell.name)
        leases = dict.fromkeys(store.nodes if store else (), world.now)
        view = View(distribution.store().observe(), store and api_of(world, store, leaving), leases)
    marks = {"restore": on_host.read_restore_progress(shell), "upgrade": on_host.read_upgrade_progress(shell)}
    record = on_host.read_record(shell)
    working = on_host.read_working_settings(shell, record)
    marks["working_settings"] = working and working.kept
    return HostFacts(system, record, found, view, offer=offer and Offer(offer), **marks)
