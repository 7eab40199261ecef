"""The results and the diff of a task on a cluster in containers."""

from __future__ import annotations

from dataclasses import replace

from .._core.errors import Problem
from .._model import certificates
from .._model.actions import Action
from .._model.health import is_healthy
from .._model.results import Data, describe_datastore, describe_kube_node
from .._model.status import KubeNode
from .model import registries
from .model.observed import Observed, Power
from .model.record import ContainerNode, Record
from .observe import health
from .plan.steps import Plan

_POWER_AFTER = {
    Action.CREATE: Power.STOPPED,
    Action.CREATE_BALANCER: Power.STOPPED,
    Action.START: Power.STARTED,
    Action.UNPAUSE: Power.STARTED,
    Action.STOP: Power.STOPPED,
    Action.TAKE_OVER: Power.STOPPED,
}


def cluster(name: str, distribution: str | None, observed: Observed, problems: list[Problem]) -> Data:
    """Returns the result `cluster`."""
    record, state = observed.record, health.state(observed)
    return {
        "name": name,
        "distribution": distribution,
        "state": state,
        "healthy": state == "started" and is_healthy(problems),
        "engine": observed.engine.url or None,
        "api_url": record.api_url(observed.engine.host) if record else None,
        "kubeconfig": observed.kubeconfig if observed.kubeconfig in observed.held_kubeconfigs else None,
        "image": record.image if record else None,
        "network": record.network if record else None,
        "subnet": record.subnet if record else None,
        "ports": [str(port) for port in record.ports] if record else [],
        "registry": registries.described(record, observed),
        "nodes": [node(entry, observed) for entry in record.nodes] if record else [],
        "datastore": describe_datastore(
            replace(observed.datastore, type=record.datastore) if record else observed.datastore
        ),
        "certificates": certificates.described(observed.certificates, observed.engine.now),
    }


def node(entry: ContainerNode, observed: Observed) -> Data:
    """Returns the result `node`, which is also an entry of the cluster's `nodes`."""
    known, power = observed.kube_node(entry.name), observed.power(entry.name)
    return {
        **describe_kube_node(known or KubeNode(entry.name, entry.role, not_ready="unknown")),
        "role": entry.role.value,
        "address": entry.address or None,
        "state": power.value if power else "absent",
    }


def diff(plan: Plan, observed: Observed) -> Data:
    """Returns the cluster before and after a plan, for --diff."""
    power = {name: container.power for name, container in observed.containers.items()}
    before = _outline(observed.record, power) or {"containers": sorted(power), "volumes": sorted(observed.volumes)}
    record = plan.record
    for step in plan.steps:
        if step.node and step.action in _POWER_AFTER:
            power[step.node] = _POWER_AFTER[step.action]
        if step.node and record and step.action is Action.REMOVE:
            record = record.without_node(step.node)
        if record and step.action is Action.FINISH_UPGRADE:
            record = replace(record, image=str(step.subject))
    after = _outline(record, power)
    for step in plan.steps:
        known = observed.kube_node(step.node or "")
        if known and step.action is Action.LABEL:
            for outline, shown in (
                (before, known.labels_and_taints),
                (after, known.labels_and_taints.with_ours(step.labels, step.taints)),
            ):
                outline["nodes"][step.node].update(labels=dict(shown.labels), taints=dict(shown.taints))
    if plan.changed_objects:
        before["manifests"] = {change.name: change.before for change in plan.changed_objects if change.before}
        after["manifests"] = {change.name: change.after for change in plan.changed_objects}
    return {"before": before if any(before.values()) else {}, "after": after}


def _outline(record: Record | None, power: dict[str, Power]) -> Data:
    if record is None:
        return {}
    states = {name: power[name].value for name in power}
    return {
        "image": record.image,
        **({"data": f"from {record.restoring}"} if record.restoring else {}),
        "subnet": record.subnet,
        **({"network": record.extra_network} if record.extra_network else {}),
        "api": str(record.api_binding),
        "balancer": states.get(record.balancer or "", "absent"),
        "tls_sans": list(record.tls_sans),
        "ports": [str(port) for port in record.ports],
        "mounts": [str(mount) for mount in record.mounts],
        # Names only: values may be secret.
        "env": sorted(record.env),
        "settings": {role: sorted(values) for role, values in record.settings.items()},
        **registries.outline(record),
        **({"config": record.config.outline()} if record.config.outline() else {}),
        "nodes": {
            entry.name: {
                "role": entry.role.value,
                "address": entry.address,
                "state": states.get(entry.name, "absent"),
                **({"settings": "to be applied by a restart"} if entry.stale else {}),
                **({"container": "to be made again"} if entry.outdated else {}),
            }
            for entry in record.nodes
        },
    }
