"""An inventory of k3s hosts as values. Hosts named s1, s2... are servers, and w1, w2... are workers."""

from __future__ import annotations

import sys
from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.controller.provider import (
    K3sProvider,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import Layout
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import HostFacts, Installation, View
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import FleetHost
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import HostRecord
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import Module, SystemFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.plan.steps import PORT_CHECKS
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.preflight.needs import Needs
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Api, KubeNode, Service
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet import planning
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.cluster_inventory import ClusterInventory
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import (
    RunOptions,
    parse_host_variables,
)

RULES = K3sProvider()
VERSION = "v1.31.4+k3s1"
NOW = 100_000
RUN = {"operation": "site", "drain": True, "delete_local_data": False, "ignore_disruption_budgets": False}


def role_of(name):
    return Role.CONTROL_PLANE if name.startswith("s") else Role.WORKER


def address_of(name):
    high, low = divmod(int(name[1:]), 200)
    return f"198.18.{high + name.startswith('w')}.{low}"


def variables_of(host=(), run=(), **options):
    variables = {
        "host": {"role": "control_plane", "groups": ["control_planes", "workers"], **dict(host)},
        "options": {"name": "demo", **options},
        "run": {**RUN, **dict(run)},
    }
    return parse_host_variables({"distribution": "k3s", **variables}, str)


def spec(name, host=(), **options):
    host_variables = variables_of({"role": role_of(name).value, **dict(host)}, **options)
    assert not host_variables.error, host_variables.error
    return host_variables.spec


def blank(name, address=None, **options):
    address = address or address_of(name)
    system = SystemFacts(name, f"id-{name}", (f"{address}/16",), address, NOW, architecture="amd64", family="debian")
    system = replace(system, modules=dict.fromkeys(Needs().modules, Module(loaded=True, at_boot=True)))
    return FleetHost(name, role_of(name), spec(name, **options), HostFacts(system), asked_at=NOW, answered_at=NOW)


def installed(host):
    """The host once it has been given the files that its first plan holds."""
    fleet = assess("demo", RULES.capabilities, [host])
    settings = RULES.complete(fleet.hosts[0], fleet).settings
    layout = Layout.from_data(settings["layout"])
    files = {**settings["files"], **settings["quiet_files"], layout.unit_path: layout.unit_text()}
    files = {path: text for path, text in files.items() if text}
    configs = [path for path in files if path.startswith(layout.config)]
    facts = {"layout": settings["layout"], "flags": [], "configs": configs, "token": ""}
    found = Installation("k3s", host.role, VERSION, address=fleet.hosts[0].address, ca_digest="ca", files=files)
    found = replace(found, whole=True, joined=True, service=Service(running=True, started_at=100), facts=facts)
    record = HostRecord("demo", "k3s", host.role, Phase.MEMBER, settings["kept"])
    return replace(host, facts=replace(host.facts, installation=found, record=record))


class Inventory:
    """The `members` were built with these options, and s1 leads. Names are separated by spaces."""

    def __init__(self, members="", new="", **options):
        self.hosts = {name: installed(blank(name, **options)) for name in members.split()}
        self.nodes = {name: KubeNode(name, role_of(name), address_of(name), VERSION) for name in self.hosts}
        self.voters = {
            name: Member(int(name[1:]), f"{name}-1a2b", (f"https://{address_of(name)}:2380",), node=name, healthy=True)
            for name in self.hosts
            if role_of(name) is Role.CONTROL_PLANE
        }
        self.local_data, self.saved_labels, self.alarms = (), {}, ()
        self.programs = ()
        self.store_type, self.leader, self.leases = "etcd", "s1", dict.fromkeys(self.hosts, NOW)
        self.hosts.update((name, blank(name, **options)) for name in new.split())

    def ask(self, names="", host=(), **options):
        for name in names.split() or self.hosts:
            self.hosts[name] = replace(self.hosts[name], spec=spec(name, host, **options))
        return self

    def limit(self, names):
        for name in self.hosts.keys() - names.split():
            self.hosts[name] = replace(self.hosts[name], spec=None)
        return self

    def with_facts(self, name, **changes):
        self.hosts[name] = replace(self.hosts[name], facts=replace(self.hosts[name].facts, **changes))
        return self

    def change(self, name, part, **changes):
        """`part` is system, record or installation."""
        return self.with_facts(name, **{part: replace(getattr(self.hosts[name].facts, part), **changes)})

    def node(self, name, **changes):
        self.nodes[name] = replace(self.nodes[name], **changes)
        return self

    def holding(self, *local_data):
        self.local_data = local_data
        return self

    def cut_off(self, names):
        """Ansible cannot reach them, but they go on working."""
        for name in names.split():
            self.hosts[name] = replace(self.hosts[name], facts=None, why_unreachable="no route to host")
        return self

    def stop(self, names):
        for name in names.split():
            self.change(name, "installation", service=Service(running=False)).node(name, not_ready="it is silent")
            if name in self.voters:
                self.voters[name] = replace(self.voters[name], healthy=False)
        return self

    def switch_off(self, names):
        return self.stop(names).cut_off(names)

    def wipe(self, name, address=None):
        self.stop(name).hosts[name] = blank(name, address)
        return self

    def unlist(self, name):
        del self.hosts[name]
        return self

    def fleet(self):
        members = tuple(replace(member, leader=name == self.leader) for name, member in self.voters.items())
        store = Datastore(members, self.alarms, type=self.store_type)
        view = View(store, Api(self.nodes, local_data=self.local_data) if store.quorum else None, self.leases)
        view = replace(view, saved_labels=self.saved_labels, programs=self.programs)
        hosts = [
            replace(host, facts=replace(host.facts, view=host.facts.view or view))
            if host.running and host.installation.role is Role.CONTROL_PLANE
            else host
            for host in self.hosts.values()
        ]
        return assess("demo", RULES.capabilities, hosts)

    def plan(self, operation="site", others=(), **choices):
        roles = {name: host.role for name, host in self.hosts.items()}
        fleet = replace(self.fleet(), ignore_problems=choices.get("ignore_problems", ()))
        return planning.plan(ClusterInventory("demo", "k3s", RunOptions(operation, **choices), roles), fleet, others)

    def outline(self, operation="site", **choices):
        """A line for each wave but those that try ports: its action and its hosts."""
        plan = self.plan(operation, **choices)
        assert not plan.refusal, plan.refusal
        waves = (wave for wave in plan.waves if wave[0].action not in PORT_CHECKS)
        return [" ".join((wave[0].action.value, *(step.host for step in wave))) for wave in waves]

    def only(self, action, operation="site", **choices):
        """The hosts of each wave of this action."""
        lines = (line.partition(" ") for line in self.outline(operation, **choices))
        return [hosts for first, _space, hosts in lines if first == action]

    def steps(self, action, operation="site", **choices):
        return {step.host: step for step in self.plan(operation, **choices).steps if step.action.value == action}

    def refusal(self, operation="site", **choices):
        """The message of each error, by its code."""
        with pytest.raises(RefusalError) as caught:
            self.plan(operation, **choices)
        return {problem.code: problem.message for problem in caught.value.problems if problem.severity == "error"}


def half_joined(inventory, name, **changes):
    return inventory.change(name, "record", phase=Phase.JOINING).change(name, "installation", joined=False, **changes)


def lines_run(function):
    """A measure of work that, unlike time, is the same on a busy machine."""
    count, before = 0, sys.gettrace()

    def trace(*_details):
        nonlocal count
        count += 1
        return trace

    sys.settrace(trace)
    try:
        function()
    finally:
        sys.settrace(before)
    return count
