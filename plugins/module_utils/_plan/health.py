"""What is wrong with an observed cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from . import adoption, certificates, mount_sources, registries
from .datastore import Datastore
from .errors import Problem, warning
from .observed import Api, Observed, Power
from .record import Node, Phase, Record

_START = "Run cluster with state: started."
# How long a run waits at its end for such problems to pass.
GRACE_SECONDS = 45
_MAY_PASS = frozenset(
    {"api_down", "component_down", "member_unhealthy", "no_quorum", "node_not_ready", "node_unresponsive", "not_usable"}
)


def state(observed: Observed) -> str:
    record = observed.record
    if record is None:
        return "partial" if observed.containers or observed.volumes else "absent"
    powers = {observed.power(name) for name in (record.balancer, *(node.name for node in record.nodes)) if name}
    if powers == {Power.STOPPED}:
        return "stopped"
    return "started" if powers == {Power.STARTED} and record.in_phase(Phase.MEMBER) == record.nodes else "partial"


def problems(observed: Observed) -> list[Problem]:
    record = observed.record
    if record is None:
        if not observed.volumes:
            return []
        message = f"The cluster's containers are gone, but its volumes remain ({', '.join(sorted(observed.volumes))})."
        return [Problem("orphaned_data", message, "Run cluster with recover: true, or with state: absent.")]
    found = list(_standing(record, observed))
    if state(observed) == "stopped":
        return found
    if record.balancer and observed.power(record.balancer) is not Power.STARTED:
        found.append(Problem("balancer_down", f"The balancer {record.balancer} is not running.", _START))
    found += mount_sources.vanished(observed)
    found += registries.problems(record, observed, _START)
    found += filter(None, (_node_problem(node, observed) for node in record.nodes))
    found += datastore_problems(observed.datastore)
    if observed.datastore.quorum:
        found += _strays(record, observed)
    found += api_problems(observed.api)
    return found


def may_pass(found: Sequence[Problem]) -> bool:
    """Whether there are problems, and all are ones that an election or a starting pod causes for some seconds."""
    return bool(found) and all(problem.code in _MAY_PASS for problem in found)


def is_healthy(found: list[Problem]) -> bool:
    return not any(problem.severity == "error" for problem in found)


def api_problems(api: Api | None, start: str = _START) -> Iterator[Problem]:
    if api is None:
        yield Problem("api_down", "The Kubernetes API does not answer.", start)
        return
    for name in api.missing:
        remedy = "Put it back in kube-system or, if something else does its work, add this code to ignore_problems."
        yield Problem("component_missing", f"Pods cannot work: {name} has been deleted or scaled to 0.", remedy)
    if api.not_usable:
        yield Problem("not_usable", f"Pods cannot work: {api.not_usable}.", "Look at the pods in kube-system.")


def components_down(name: str, components: Sequence[str]) -> Problem:
    message = f"{' and '.join(components)} {'are' if components[1:] else 'is'} not running on {name}."
    return Problem("component_down", message, "Check its manifest in /etc/kubernetes/manifests, and its log.", name)


def not_ready(name: str, reason: str) -> Problem:
    return Problem("node_not_ready", f"{name} is not ready: {reason}.", "Read its logs, or restart it.", name)


def datastore_problems(store: Datastore, start: str = _START) -> Iterator[Problem]:
    if not store.quorum:
        state_of_voters = store.arithmetic() if store.members else "no member answers"
        yield Problem("no_quorum", f"{store.type} has no quorum: {state_of_voters}.", start)
        return
    for member in store.members:
        if member in store.unpromoted:
            message = (
                f"The member {member} is a learner that {'is not promoted' if member.started else 'never started'}."
            )
            yield Problem("learner_present", message, "Promote or remove it with etcd_member.", member.node or None)
        elif not member.healthy:
            remedy = "Start its node. If its data is damaged, remove the node and add it again."
            yield Problem("member_unhealthy", f"The member {member} is down.", remedy, member.node or None)
    for alarm in store.alarms:
        if alarm == "NOSPACE":
            yield Problem("etcd_nospace", "etcd is over its space quota and takes no writes.", start)
        else:
            yield Problem("etcd_alarm", f"etcd has raised the alarm {alarm}.", "Replace the damaged member.")


def _standing(record: Record, observed: Observed) -> Iterator[Problem]:
    if not record.pinned:
        yield warning(
            "unpinned_addresses",
            f"The addresses of {record.name} are not pinned, so a restart can change them and break it.",
            "The first stop, start, restart or node change through this collection pins them, with one restart.",
        )
    for name in adoption.shifted(record, observed):
        message = f"etcd knows {name} at an address that it no longer has."
        remedy = "Run cluster with state: restarted, which repairs that."
        yield Problem("address_shifted", message, remedy, name, "warning" if observed.datastore.quorum else "error")
    # A stopped cluster may have work that is only waiting for its next start.
    if record.recovering_on or (record.unfinished and not observed.stopped):
        tasks = ", ".join(task.value for task in record.unfinished) or "recover"
        yield Problem("unfinished", f"An operation was cut short ({tasks}).", _START)
    if record.upgrading_to:
        yield Problem("unfinished", f"The upgrade to {record.upgrading_to} is unfinished.", _START)
    yield from record.unfinished_restore()
    yield from certificates.problems(observed.certificates, observed.engine.now, _START)
    if observed.engine.podman:
        scope, linger = (" --user", " and `loginctl enable-linger`") if observed.engine.rootless else ("", "")
        yield warning(
            "podman_boot",
            "Podman has no daemon, so the cluster only comes back after a reboot if a unit starts it.",
            f"Run `systemctl{scope} enable podman-restart.service`{linger}, "
            "and check that the unit covers the restart policy unless-stopped; older ones cover only always.",
        )


def _node_problem(node: Node, observed: Observed) -> Problem | None:
    power, service = observed.power(node.name), observed.services.get(node.name)
    known = observed.kube_node(node.name)
    faults = (
        (node.phase is not Phase.MEMBER, "unfinished", f"is still {node.phase.value}", _START),
        (power is None, "node_missing", "has no container", _START),
        (node.name in observed.damage, "node_wiped", "has lost its data or its configuration", _START),
        (power is Power.RESTARTING, "service_down", "keeps crashing", "Read its logs, or run cluster to be told why."),
        (power is Power.STOPPED, "node_stopped", "is stopped", _START),
        (power is Power.PAUSED, "node_paused", "is paused", _START),
        (service is None, "node_unresponsive", "does not run commands in time", "Restart it with node."),
        (service is not None and not service.running, "service_down", "is not running Kubernetes", _START),
        (node.stale, "unfinished", "has not been restarted with its new settings", _START),
        (observed.api is not None and known is None, "node_not_ready", "has no Node", "Restart it with node."),
    )
    for applies, code, text, remedy in faults:
        if applies:
            return Problem(code, f"{node.name} {text}.", remedy, node.name)
    if service and service.components_down:
        return components_down(node.name, service.components_down)
    return not_ready(node.name, known.not_ready) if known and known.not_ready else None


def _strays(record: Record, observed: Observed) -> Iterator[Problem]:
    store = observed.datastore
    for node in record.in_phase(Phase.MEMBER):
        if node.is_control_plane and (store.member_of(node) is None or node.name in store.estranged):
            yield Problem("member_missing", f"{node.name} is not part of the cluster's etcd.", _START, node.name)
    for name in observed.api.nodes if observed.api else ():
        if not record.has_node(name):
            yield warning("unknown_node", f"The Node {name} has no container here.", "Delete it if it is gone.", name)
