"""Inventories of MicroK8s hosts, as values."""

from __future__ import annotations

from dataclasses import replace

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.controller.provider import (
    MicroK8sProvider,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import HostFacts, Installation, View
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.fleet import assess
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.host import FleetHost
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import HostRecord
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.spec import HostSpec
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import SystemFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import DQLITE, Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Api, KubeNode, Service

RULES = MicroK8sProvider()
SERVER = Role.CONTROL_PLANE
FACTS = {
    "names": ["192.0.2.1", "theirs.test"],
    "our_names": [],
    "node_ip": "",
    "proxy_env": {},
    "users": ["old"],
    "channel": "1.31/stable",
    "held": True,
    "strict": False,
    "guarded": True,
    "dns": True,
    "ranges": [],
}
MEMBER = Member(1, "192.0.2.1:19001", ("dqlite://192.0.2.1:19001",), healthy=True)
VIEW = View(
    Datastore((MEMBER,), type=DQLITE),
    Api({"a": KubeNode("a", SERVER, "192.0.2.1")}),
    addons={"ha-cluster": "", "dns": "", "registry": ""},
)


def completed(options, common=None, kept=None, present=(), files=(), **facts):
    """A control plane that is installed, with our record if it has kept settings, and a blank worker."""
    found = Installation("microk8s", SERVER, "v1.31.4", address="192.0.2.1", ca_digest="ca", whole=True)
    found = replace(found, service=Service(running=True), files=dict(files), facts={**FACTS, **facts})
    record = HostRecord("c", "microk8s", SERVER, Phase.MEMBER, kept) if kept else None
    system = SystemFacts("a", addresses=("192.0.2.1/24", "198.51.100.1/24"), default_address="192.0.2.1")
    blank = HostFacts(SystemFacts("w", addresses=("192.0.2.9/24",), default_address="192.0.2.9"))
    seen = HostFacts(system, record, found, VIEW, present_paths=present)
    options, _host = RULES.read_variables(options, {}, str)
    hosts = [
        FleetHost("a", SERVER, RULES.spec(options, SERVER, common or HostSpec()), seen),
        FleetHost("w", Role.WORKER, RULES.spec(options, Role.WORKER, HostSpec()), blank),
    ]
    fleet = assess("c", RULES.capabilities, hosts)
    return [RULES.complete(host, fleet) for host in fleet.hosts]
