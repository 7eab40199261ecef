"""Observations of a cluster named demo, for the planner to work on."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.distribution import Kind
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import balancer_layout as layout
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import (
    Container,
    EngineFacts,
    Observed,
    Power,
    Surroundings,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.spec import ClusterSpec, Defaults
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import desired_record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.cluster import plan_cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.node import plan_node
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.datastore import Datastore, Member
from ansible_collections.evenkeel.kube.plugins.module_utils._model.local_data import LocalData
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Phase, Role
from ansible_collections.evenkeel.kube.plugins.module_utils._model.spec import NodeSpec, State
from ansible_collections.evenkeel.kube.plugins.module_utils._model.status import Api, KubeNode, Service

CAPABILITIES = Kind.capabilities
IMAGE = "docker.io/kindest/node:v1.31.4"
LB = "demo-external-load-balancer"
CP1, CP2, CP3, CP4, CP5 = (f"demo-control-plane{suffix}" for suffix in ("", 2, 3, 4, 5))
W1, W2, W3 = (f"demo-worker{suffix}" for suffix in ("", 2, 3))
K3S = K3s.capabilities
K3S_LB = "k3d-demo-serverlb"
S0, S1, S2, S3, S4 = (f"k3d-demo-server-{index}" for index in range(5))
A0, A1 = (f"k3d-demo-agent-{index}" for index in range(2))
NOTHING = Observed()


def capabilities_of(observed):
    return K3S if observed.record and observed.record.distribution == K3S.name else CAPABILITIES


def wanted(state="started", control_planes=None, workers=None, **options):
    counts = {Role.CONTROL_PLANE: control_planes, Role.WORKER: workers}
    counts = {role: count for role, count in counts.items() if count is not None}
    return ClusterSpec("demo", State(state), counts, defaults=Defaults(IMAGE, "haproxy"), **options)


def cluster(observed, state="started", **options):
    return plan_cluster(wanted(state, **options), observed, capabilities_of(observed))


def node(observed, name, state="started", **options):
    return plan_node(NodeSpec("demo", name, state=State(state), **options), observed, capabilities_of(observed))


def new_record(control_planes=1, workers=0, capabilities=CAPABILITIES, **options):
    options = {"subnet": "172.30.0.0/24", "api_port": 20001, **options}
    return desired_record.new_record(wanted("started", control_planes, workers, **options), NOTHING, capabilities)


def healthy(control_planes=1, workers=0, capabilities=CAPABILITIES, **options):
    record = new_record(control_planes, workers, capabilities, **options)
    nodes = tuple(replace(entry, phase=Phase.MEMBER) for entry in record.nodes)
    record = replace(record, nodes=nodes, generation=1)
    containers = {
        n.name: Container(n.name, Power.STARTED, n.role, addresses={record.network: n.address}) for n in nodes
    }
    containers[record.balancer] = Container(
        record.balancer,
        Power.STARTED,
        addresses={record.network: record.balancer_address},
        published=layout.published(record, EngineFacts()),
    )
    members = tuple(
        Member(number, n.name, (f"https://{n.address}:2380",), node=n.name, leader=number == 1, healthy=True)
        for number, n in enumerate(record.control_planes, 1)
    )
    return Observed(
        engine=EngineFacts(now=10_000),
        record=record,
        containers=containers,
        volumes=frozenset(volume for n in nodes for volume in capabilities.volume_names(n.name)),
        our_networks=frozenset({record.network}),
        surroundings=Surroundings(networks={record.network: (record.subnet,)}),
        balancer_layout=layout.fingerprint(record),
        services={n.name: Service(running=True) for n in nodes},
        datastore=Datastore(members),
        api=Api({n.name: KubeNode(n.name, n.role, n.address) for n in nodes}),
    )


def adopted(observed, *, balancer=True, pinnable=None, **changes):
    """The same cluster as kind or k3d would have made it, before we have stored anything on it."""
    record = replace(observed.record, adopted=True, generation=0, **changes)
    containers = {name: replace(c, ours=False) for name, c in observed.containers.items() if balancer or c.role}
    if balancer:
        containers[record.balancer] = replace(
            containers[record.balancer], published=(record.api_binding, *record.ports)
        )
    else:
        record = replace(record, balancer=None, balancer_address="")
    surroundings = Surroundings(networks={record.network: (record.subnet,)}, pinnable=pinnable)
    containers = {
        name: replace(c, addresses={record.network: c.addresses[observed.record.network]})
        for name, c in containers.items()
    }
    return Observed(
        observed.engine,
        record,
        containers,
        surroundings=surroundings,
        services=observed.services,
        datastore=observed.datastore,
        api=observed.api,
    )


def moved(observed, addresses):
    """The engine has given these nodes other addresses, and etcd still holds the old ones."""
    for name, address in addresses.items():
        container = replace(observed.containers[name], addresses={observed.record.network: address})
        record = observed.record.with_node(name, address=address)
        observed = replace(observed, record=record, containers={**observed.containers, name: container})
    return observed


def addresses_of(record):
    return {entry.name: entry.address for entry in record.nodes}


def killed(observed, plan, *reconfigured):
    """After a run that stored its plan's record, and got as far as writing the settings of these nodes."""
    record = replace(plan.record, generation=plan.record.generation + 1)
    for name in reconfigured:
        record = record.with_node(name, stale=False)
    return replace(observed, record=record)


def down(observed, *names, power=Power.STOPPED):
    """Without names, every container."""
    names = names or tuple(observed.containers)
    members = tuple(replace(m, healthy=m.healthy and m.node not in names) for m in observed.datastore.members)
    store = Datastore(members if any(member.healthy for member in members) else ())
    for name in filter(observed.kube_node, names):
        observed = with_kube_node(observed, name, not_ready="its kubelet is silent")
    return replace(
        observed,
        containers={name: replace(c, power=power) if name in names else c for name, c in observed.containers.items()},
        services={name: service for name, service in observed.services.items() if name not in names},
        datastore=store,
        api=observed.api if store.quorum else None,
    )


def deleted(observed, *names, keep_volumes=False):
    observed = down(observed, *names)
    lost = () if keep_volumes else {volume for name in names for volume in capabilities_of(observed).volume_names(name)}
    containers = {name: container for name, container in observed.containers.items() if name not in names}
    return replace(observed, containers=containers, volumes=observed.volumes.difference(lost))


def with_kube_node(observed, name, **changes):
    nodes = {**observed.api.nodes, name: replace(observed.api.nodes[name], **changes)}
    return replace(observed, api=replace(observed.api, nodes=nodes))


def with_volume(observed, volume, *nodes, path=""):
    """The cluster has a persistent volume, which the API ties to these nodes."""
    return replace(observed, api=replace(observed.api, local_data=(volume_on(volume, *nodes, path=path),)))


def volume_on(volume, *nodes, path=""):
    return LocalData(f"the persistent volume {volume}", path, nodes, volume, bound=True)


def with_record(observed, **changes):
    return replace(observed, record=replace(observed.record, **changes))


def with_store(observed, **changes):
    return replace(observed, datastore=replace(observed.datastore, **changes))


def in_phase(observed, phase, *names):
    for name in names:
        observed = replace(observed, record=observed.record.with_node(name, phase=phase))
    return observed


def waves(plan, *only):
    """Each wave as its action followed by its subjects; a wave of several actions gives one entry for each."""
    found = []
    for wave in plan.waves:
        grouped = {}
        for step in wave:
            grouped.setdefault(step.action.value, []).extend(filter(None, (step.node, step.subject, *step.awaited)))
        found += [(action, *sorted(names)) for action, names in grouped.items() if not only or action in only]
    return found


def refused(code, planner, *arguments, **options):
    """The message of the refusal, which must have that code and no other."""
    with pytest.raises(RefusalError) as caught:
        planner(*arguments, **options)
    assert {problem.code for problem in caught.value.problems} == {code}
    return str(caught.value)
