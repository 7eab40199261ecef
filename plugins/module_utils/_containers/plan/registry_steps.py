"""The steps that bring registries, and the nodes' files for them, in line with the record."""

from __future__ import annotations

from ..._core.errors import refusal
from ..._model.actions import Action
from ..model import registries
from ..model.observed import Observed, Power
from ..model.record import Task
from ..model.registries import Data
from .builder import PlanBuilder
from .steps import Step


def provide(builder: PlanBuilder) -> list[str]:
    """Creates, removes and attaches registries, and returns the containers to start with the cluster.

    A registry's images are in a volume, so its container can be made anew.
    """
    record, observed = builder.record, builder.observed
    local, seen = registries.local_of(record), observed.registries
    for name in sorted(set(seen.builds) - {local.get("name")}):
        builder.plan.then(Step(Action.REMOVE_REGISTRY, name))
        del builder.power[name]
    if local and (Task.ATTACH in record.unfinished or not _is_built(local, record.network, observed)):
        check_free(local, observed)
        builder.plan.then(Step(Action.CREATE_REGISTRY, local["name"]))
        builder.power[local["name"]] = Power.STOPPED
    # A companion is k3d's to keep on the network.
    desired = set(registries.used_by(record)).intersection(observed.surroundings.container_names) - set(
        record.companions
    )
    former = set(registries.used_by(observed.record or record)) - desired - set(record.companions)
    builder.plan.together(Step(Action.ATTACH_REGISTRY, subject=name) for name in sorted(desired - seen.neighbours))
    builder.plan.together(Step(Action.DETACH_REGISTRY, subject=name) for name in sorted(former & seen.neighbours))
    return [local["name"]] if local else []


def configure(builder: PlanBuilder) -> None:
    """Writes the registry files of the running nodes that lack them.

    A node that is started gets its files with that. One that must restart gets them first, in case that fails.
    """
    settled = builder.plan.nodes_of(Action.START, Action.UNPAUSE)
    behind = registries.behind(builder.record, builder.observed) if builder.record.registries else ()
    running = [name for name in behind if name not in settled and builder.power[name] is Power.STARTED]
    builder.plan.each(Action.CONFIGURE_REGISTRIES, running)
    # Their kubelets may restart.
    builder.acted_on.update(running)


def announce(builder: PlanBuilder) -> None:
    """Writes the ConfigMap by which tools find the registry, if it has changed."""
    if Task.CONFIGURE_REGISTRIES in builder.record.unfinished:
        builder.plan.then(Step(Action.ANNOUNCE_REGISTRY))


def _is_built(local: Data, network: str, observed: Observed) -> bool:
    container = observed.containers.get(local["name"])
    return (
        container is not None
        and observed.registries.builds.get(container.name) == registries.build_of(local)
        and registries.proxy_environment(local).items() <= container.env.items()
        and network in container.addresses
    )


def check_free(local: Data, observed: Observed) -> None:
    """Refuses if the registry's name or host port is taken."""
    name, port, ours = local["name"], registries.binding(local), set(observed.registries.builds)
    if name in observed.surroundings.container_names - ours:
        message = f"A container named {name} exists and is not this cluster's registry."
        raise refusal("name_clash", message, "Name it in registries.use, or give registries.local another name.")
    holders = {holder for taken, holder in observed.surroundings.ports if taken.clashes_with(port)}
    # The engine listens on behalf of the registry that is being replaced.
    if holders and not holders & ours:
        user = f"the container {max(holders)}" if max(holders) else "another program"
        message = f"Host port {port.host_port}/tcp, which the registry needs, is taken by {user}."
        raise refusal("port_clash", message, "Free it, or set registries.local.port.")
