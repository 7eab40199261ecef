"""The preflight in containers: pulling images, and reading limits, routes and ports where the engine runs."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from ..._core.deadline import attempt, in_parallel
from ..._core.errors import KubeError, Problem, RefusalError, warning
from ..._core.ports import LOOPBACK, WILDCARDS
from ..._model.actions import Action
from ..distributions.base import Distribution
from ..distributions.images import tag_problems
from ..engine import balancer, host_probe, registry
from ..engine.api_objects import FORMAT_LABEL, image_reference, published_ports
from ..engine.client import EngineError
from ..engine.machine import Machine
from ..job import EngineJob
from ..model import balancer_layout, podman, registries
from ..model.addresses import shares_network
from ..model.observed import Observed
from ..model.ports import Port
from ..model.record import Record
from ..plan import desired_record, preflight, registry_steps
from ..plan.steps import Plan
from . import inotify
from .discovery import default_balancer_image, labels_of, name_of

_BUILDING = (
    Action.CREATE_NETWORK,
    Action.ATTACH,
    Action.CREATE_BALANCER,
    Action.PUBLISH_PORTS,
    Action.CREATE_REGISTRY,
    Action.CREATE,
    Action.BEGIN_UPGRADE,
)
_BAD_IMAGE = ("not_a_node_image", "image_platform")
_PROBE_SECONDS = 60


def builds(plan: Plan) -> bool:
    """Whether a plan makes a network or a container, and so needs the preflight."""
    # A stopped cluster stores the settings of a container now, and makes that when it starts.
    stores = (
        (Action.SAVE_RECORD,) if plan.record and (registries.local_of(plan.record) or plan.given_containers) else ()
    )
    return any(step.action in (*_BUILDING, *stores) for step in plan.steps)


def _new_registry(record: Record, observed: Observed) -> bool:
    local = registries.local_of(record)
    return bool(local) and not (observed.record and registries.local_of(observed.record) == local)


class Preflight:
    """The checks before a plan that builds something. Check mode starts a container only to read the inotify limits.

    Without `judging` (preflight: false) it only pulls images and finds the ports and subnets that are free.
    """

    def __init__(self, job: EngineJob, distribution: Distribution, *, judging: bool) -> None:
        self._job = job
        self._distribution = distribution
        self._judging = judging
        self._problems: list[Problem] = []
        self._engine_is_unfit = False
        self._probed = host_probe.ProbeResult()
        # What a container has read of the engine's host, which is more than this process may see.
        self._read_inside: preflight.Host | None = None
        self._versions: dict[str, str] = {}

    def gather(self, plan: Plan, record: Record, observed: Observed) -> Observed:
        """Pulls and checks the plan's images, and adds the taken ports and routes to the observation."""
        job, engine = self._job, self._job.engine
        if self._judging:
            self._problems += preflight.engine_problems(engine.facts_with_delegation(job.deadline))
        self._engine_is_unfit = bool(self._problems)
        if self._judging:
            self._check_before_pull(plan, record, observed)
        needs_haproxy = plan.nodes_of(Action.CREATE_BALANCER, Action.PUBLISH_PORTS)
        if needs_haproxy and self._fetch(record.balancer_image) and self._judging:
            self._check_balancer_image(record)
        needs_registry = plan.nodes_of(Action.CREATE_REGISTRY) or _new_registry(record, observed)
        if needs_registry and self._fetch(registry.image_of(record)) and self._judging:
            self._check_registry_image(record, observed)
        found = None
        target = next((str(step.subject) for step in plan.steps if step.action is Action.BEGIN_UPGRADE), "")
        images = [record.image_of(record.node(name)) for name in plan.nodes_of(Action.CREATE)]
        for image in dict.fromkeys(filter(None, (*images, target))):
            # Only the image itself tells for sure what an upgrade leads to.
            if self._fetch(image, node=True) and (self._judging or image == target):
                found = self._probe(record.name, image)
        self._read_inside = found.host if found else None
        if found is None and engine.facts.local:
            found = attempt(lambda: host_probe.read_here(job.deadline.within(_PROBE_SECONDS)))
        self._probed = found or self._probed
        around = observed.surroundings
        claims = (*around.ports, *self._ports_of_our_containers(), *((port, "") for port in self._probed.ports))
        routes = {
            subnet: device for subnet, device in self._probed.routes.items() if subnet not in around.engine_ranges
        }
        pinnable = self._takes_fixed_addresses(observed)
        around = replace(around, ports=claims, routes=routes, pinnable=pinnable)
        if not target:
            return replace(observed, surroundings=around)
        versions = self._node_versions(record, observed)
        return replace(observed, surroundings=around, versions=versions, target_version=self._versions.get(target, ""))

    def judge(self, plan: Plan, observed: Observed) -> None:
        """Refuses the plan if the preflight has found an error, and gives the job its warnings."""
        record = plan.record
        if self._judging and record:
            host = self._probed.host
            self._problems += preflight.clash_problems(plan, record, observed, host, self._distribution.capabilities)
            self._problems += self._address_problems(plan, record, observed)
            created = [record.node(name) for name in plan.nodes_of(Action.CREATE)]
            if created:
                self._problems += preflight.host_problems(host, created)
                self._problems += preflight.setting_problems(record, observed.engine)
                self._problems += podman.rootless_warnings(observed.engine, iptables=self._probed.iptables)
            # An image that is refused is not started in order to read the limits either.
            if not any(problem.code in _BAD_IMAGE for problem in self._problems):
                self._problems += inotify.provide(self._job, plan, record, observed, self._read_inside)
        if any(problem.severity == "error" for problem in self._problems):
            raise RefusalError(*self._problems)
        if record and _new_registry(record, observed):
            registry_steps.check_free(registries.local_of(record), observed)
        self._job.warnings += self._problems

    def _check_before_pull(self, plan: Plan, record: Record, observed: Observed) -> None:
        """Refuses a shortage of inotify instances now, if the plan's nodes would first have to wait for a pull."""
        job, created = self._job, plan.nodes_of(Action.CREATE)

        def held(name: str) -> dict[str, Any] | None:
            return attempt(lambda: job.engine.image(image_reference(name, job.engine.facts), job.deadline))

        images = {name: held(name) for name in {record.image_of(record.node(node)) for node in created}}
        if not images or any(self._distribution.image_problems(name, found) for name, found in images.items() if found):
            return
        pulls = None in images.values() or (plan.nodes_of(Action.CREATE_BALANCER) and not held(record.balancer_image))
        if pulls and (short := inotify.problems_before_pull(job, plan, record, observed)):
            raise RefusalError(*self._problems, *short)

    def _address_problems(self, plan: Plan, record: Record, observed: Observed) -> list[Problem]:
        job, ports = self._job, list(preflight.new_ports(plan, record))
        ports += [registries.binding(registries.local_of(record))] if _new_registry(record, observed) else []
        # The gateway's address comes with the cluster's network.
        gateway = balancer_layout.gateway_to_publish_on(record, observed.engine)
        asked = sorted({port.address for port in ports} - {LOOPBACK, *WILDCARDS, gateway})

        def lacks(address: str) -> bool:
            if job.engine.facts.local:
                return host_probe.lacks_address_here(address)
            if job.check_mode:
                return False
            return host_probe.lacks_address_there(job.engine, record.name, record.image, address, job.deadline)

        return [preflight.foreign_address(address, record) for address in asked if lacks(address)]

    def _check_balancer_image(self, record: Record) -> None:
        job, image = self._job, record.balancer_image
        if image == default_balancer_image():
            return

        def has_program() -> bool:
            with host_probe.probe(job.engine, record.name, image, job.deadline, unique=job.check_mode) as machine:
                return balancer.has_program(machine, job.deadline)

        if attempt(has_program) is False:
            message = f"The balancer_image {image} has no program haproxy."
            self._problems.append(Problem("wrong_image", message, "Use an image of HAProxy.", found=image))

    def _check_registry_image(self, record: Record, observed: Observed) -> None:
        local = registries.local_of(record)
        before = registries.local_of(observed.record) if observed.record else {}
        # Without its volumes or its source, a sound registry may end too.
        if self._job.check_mode or local.get("image") in (None, before.get("image")) or {"volumes", "proxy"} & {*local}:
            return
        try:
            registry.try_image(self._job.engine, record, self._job.deadline)
        except KubeError as error:
            message = f"registries.local.image {local['image']} does not work as a registry. {error}"
            self._problems.append(Problem("wrong_image", message, "Use an image of a registry.", found=local["image"]))

    def _fetch(self, name: str, *, node: bool = False) -> bool:
        """Pulls an image if the engine lacks it, and returns whether it is there and usable."""
        job, engine = self._job, self._job.engine
        find = partial(engine.image, image_reference(name, engine.facts), job.deadline)
        try:
            image = find()
            by_tag = tag_problems(name, self._distribution.oldest) if image is None and node and self._judging else []
            if by_tag or (image is None and self._engine_is_unfit):
                self._problems += by_tag
                return False
            if image is None and job.check_mode:
                job.list_step(Action.PULL_IMAGE.value, subject=name)
            elif image is None:
                with job.step(Action.PULL_IMAGE.value, subject=name, changes=False):
                    engine.pull(name, job.deadline, job.pulling(name))
                job.changed, image = True, find()
        except EngineError as error:
            remedy = "Check its name and the engine's access to the registry, or load it into the engine."
            self._problems.append(Problem("image_missing", str(error), remedy, found="no image", needed=name))
            return False
        if image is None or not self._judging:
            return image is not None
        problems = self._distribution.image_problems(name, image) if node else []
        found, needed = image.get("Architecture"), engine.facts.architecture
        if found and found != needed:
            message = f"{name} is built for {found}, and the engine runs on {needed}."
            remedy = "Use an image for that processor."
            # Emulation carries a balancer, but not a node.
            severity = "error" if node else "warning"
            problems.append(Problem("image_platform", message, remedy, None, severity, found, needed))
        self._problems += problems
        return not problems

    def _probe(self, cluster: str, image: str) -> host_probe.ProbeResult | None:
        """Checks a node image's content and reads the limits through a container of it."""
        deadline, checking = self._job.deadline, self._job.check_mode
        try:
            with host_probe.probe(
                self._job.engine, cluster, image, deadline, unique=checking, HostConfig=host_probe.SEES_HOST
            ) as machine:
                problems = self._distribution.content_problems(image, machine, deadline)
                self._problems += problems
                if problems:
                    return None
                self._versions[image] = self._distribution.maintenance.version(machine, deadline)
                if checking:
                    return None
                machine.start(deadline)
                return host_probe.read_through(machine, deadline)
        except EngineError as error:
            message = f"Limits could not be read where the engine runs. {error}"
            self._problems.append(warning("not_surveyed", message, "Set preflight: false to go without."))
            return None

    def _node_versions(self, record: Record, observed: Observed) -> dict[str, str]:
        names = [node.name for node in record.nodes if node.name in observed.containers]
        version = partial(self._distribution.maintenance.version, deadline=self._job.deadline)
        return dict(zip(names, in_parallel(lambda name: version(Machine(self._job.engine, name)), names)))

    def _ports_of_our_containers(self) -> list[tuple[Port, str]]:
        """Returns their published ports. A stopped one needs them to come back, and a crashing one comes and goes."""
        engine, deadline = self._job.engine, self._job.deadline
        names = [name_of(entry) for entry in engine.containers(deadline) if FORMAT_LABEL in labels_of(entry)]
        inspected = in_parallel(lambda name: Machine(engine, name).inspect(deadline), names)
        return [(port, name) for name, data in zip(names, inspected) if data for port in published_ports(data)]

    def _takes_fixed_addresses(self, observed: Observed) -> bool | None:
        """Tries whether an adopted cluster's network takes fixed addresses, or returns None if that is not needed.

        Some engines refuse them on a network whose subnet they chose, and nothing but trying shows that.
        """
        job, record, capabilities = self._job, observed.record, self._distribution.capabilities
        if job.check_mode or record is None or record.pinned or not shares_network(record, capabilities):
            return None
        (address,) = desired_record.unused_addresses(record, 1, observed, capabilities)
        endpoints = {"EndpointsConfig": {record.network: {"IPAMConfig": {"IPv4Address": address}}}}
        settings: dict[str, Any] = {"HostConfig": {"NetworkMode": record.network}, "NetworkingConfig": endpoints}
        try:
            with host_probe.probe(job.engine, record.name, record.image, job.deadline, **settings) as machine:
                machine.start(job.deadline)
        except EngineError:
            return False
        return True
