"""The cluster module."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from .._containers import restore_end
from .._containers.converge import Options, Target, converge
from .._containers.distributions.base import Distribution
from .._containers.distributions.table import CONFIGURABLE, DEFAULT, DISTRIBUTIONS
from .._containers.job import EngineJob
from .._containers.model import registries
from .._containers.model.addresses import parse_subnet
from .._containers.model.limits import MOST_NODES
from .._containers.model.mounts import parse_mounts
from .._containers.model.observed import Observed
from .._containers.model.ports import parse_ports
from .._containers.model.spec import ClusterSpec, Defaults
from .._containers.observe import health
from .._containers.observe.discovery import EngineResources, choose_distribution, default_balancer_image
from .._containers.observe.kubeconfigs import Access
from .._containers.plan import desired_record
from .._containers.plan.cluster import plan_cluster
from .._containers.plan.steps import Plan
from .._containers.spec import config_file, registry_certificates, upgrade_options
from .._core.deadline import LONGEST_TIMEOUT, Deadline
from .._core.errors import KubeError, refusal
from .._core.names import checked_address, is_address, is_dns_name
from .._core.options import as_text
from .._core.packages import require
from .._core.ports import checked_port
from .._model.node import Role
from .._model.spec import Removal, State

_COUNTS = {"control_planes": (Role.CONTROL_PLANE, 1), "workers": (Role.WORKER, 0)}
_PROXY_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
_IMAGE = re.compile(r"([\w.-]+(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    params, wanted, channel = asked_for(job, params)
    job.secrets.update((wanted.env or {}).values(), CONFIGURABLE.secrets_in(wanted.settings or {}))
    job.secrets.update(registries.secrets_in(wanted.registries or {}))
    require("yaml", "PyYAML")
    with job.alone_with(wanted.name):
        distribution = _distribution(job, wanted, params["distribution"])
        wanted = config_file.for_network(job, wanted)
        running = wanted.state not in (State.ABSENT, State.STOPPED)
        access = Access(params["kubeconfig"], bool(params["merge_kubeconfig"]), maintained=running)
        target = Target(job, wanted.name, distribution, access, wanted.state is State.ABSENT, wanted.recover)

        def observe() -> Observed:
            found = target.observe(
                leaving=lambda record: [node.name for node in desired_record.surplus(record, wanted.counts)]
            )
            if not (params["create"] or target.destroying) and health.state(found) == "absent":
                message = f"There is no cluster named '{wanted.name}' to {'start' if running else 'stop'}."
                raise refusal("no_cluster", message, "Check the name, or create it with evenkeel.kube.up.")
            return config_file.with_neighbours(job, wanted, found)

        @cache
        def image_of_channel() -> str:
            return distribution.image_of_channel(channel, job.deadline)

        def planner(observed: Observed, first: bool) -> Plan:
            now = wanted if first or wanted.state is not State.RESTARTED else replace(wanted, state=State.STARTED)
            if observed.record is None and running:
                now = replace(now, image=image_of_channel()) if channel else now
                now = config_file.with_api_address(job, replace(now, defaults=_defaults(now, distribution)))
            elif observed.record and wanted.state is not State.ABSENT:
                now = replace(now, upgrade=upgrade_options.wanted_upgrade(now, observed.record, distribution))
            if wanted.state is not State.ABSENT:
                now = registry_certificates.of_task(job, now, observed)
            plan = plan_cluster(now, observed, distribution.capabilities)
            plan.warnings += config_file.remarks(now, observed, plan.record)
            return plan

        ignored = params["ignore_problems"] if running and wanted.wait else None
        after = converge(target, observe, planner, Options(wanted.removal, params["preflight"], wanted.wait, ignored))
        if running:
            restore_end.end_if_healed(target, after, params["ignore_problems"])


def asked_for(job: EngineJob, params: Mapping[str, Any]) -> tuple[Mapping[str, Any], ClusterSpec, str]:
    """The options with a config's beneath them, what they come to, and the channel that the config has for an image."""
    if params["config"] is None:
        return params, parse(params), ""
    with config_file.naming_unset() as unset:
        reading = config_file.read(params, unset)
        params = config_file.options(reading)
        wanted = config_file.completed(parse(params), reading)
    if reading.seconds:
        job.deadline = Deadline(min(reading.seconds, LONGEST_TIMEOUT))
    job.warnings += reading.warnings
    job.secrets.update(reading.config.secrets())
    return params, wanted, reading.channel


def parse(params: Mapping[str, Any]) -> ClusterSpec:
    def given(option: str, parser: Any) -> Any:
        return None if params[option] is None else parser(params[option])

    if params["name"] is None:
        raise KubeError("name is required, unless a config gives it.")
    # Other tools allow names that we would not give, so a new cluster's name is checked when it is planned.
    if not re.fullmatch(r"[\w.-]+", params["name"], re.ASCII):
        raise KubeError(f"The cluster name {params['name']!r} is not valid: use lower-case letters, digits and '-'.")
    wanted = ClusterSpec(
        name=params["name"],
        state=State(params["state"]),
        counts=dict(_count(option, params[option]) for option in _COUNTS if params[option] is not None),
        version=given("version", lambda text: text.strip().removeprefix("v")),
        image=given("image", _image),
        balancer_image=given("balancer_image", _image),
        subnet=given("subnet", parse_subnet),
        api_address=given("api_address", lambda text: checked_address(text.strip(), "api_address")),
        api_port=given("api_port", lambda port: checked_port(port, "The api_port")),
        tls_sans=given("tls_sans", lambda names: tuple(sorted({_certificate_name(name) for name in names}))),
        ports=given("ports", parse_ports),
        mounts=given("mounts", lambda entries: parse_mounts(entries, cwd=str(Path.cwd()), home=str(Path.home()))),
        env=given("env", _environment),
        settings=given(CONFIGURABLE.settings_option, CONFIGURABLE.parse_settings),
        registries=given("registries", lambda data: registries.parse(data, cwd=str(Path.cwd()), home=str(Path.home()))),
        upgrade=upgrade_options.parse(params),
        wait=params["wait"] is not False,
        recover=params["recover"],
        removal=Removal(True, params["delete_local_data"], params["ignore_disruption_budgets"]),
    )
    if wanted.image and wanted.version and not desired_record.image_has_version(wanted.image, wanted.version):
        raise KubeError(f"The tag of the image {wanted.image} is not the version {wanted.version}. Give only one.")
    return wanted


def _distribution(job: EngineJob, wanted: ClusterSpec, asked: str | None) -> Distribution:
    resources = EngineResources(job.engine, job.deadline)
    existing, others = choose_distribution(resources, wanted.name, asked), resources.distributions_of(wanted.name)
    if existing is None and others and wanted.state is not State.ABSENT:
        message = f"{wanted.name} is a {others[0].capabilities.name} cluster, and cannot become a {asked} one."
        raise refusal("fixed_option", message, "Choose another name, or destroy it first.")
    chosen = existing or DISTRIBUTIONS.get(asked or "", DEFAULT)
    if wanted.settings and chosen is not CONFIGURABLE and wanted.state is not State.ABSENT:
        option, owner = CONFIGURABLE.settings_option, CONFIGURABLE.capabilities.name
        raise KubeError(
            f"{option} is for {owner}, and {wanted.name} is a {chosen.capabilities.name} cluster. "
            f"Set distribution: {owner}."
        )
    return chosen


def _defaults(wanted: ClusterSpec, distribution: Distribution) -> Defaults:
    image = upgrade_options.image_asked_for(wanted, distribution)
    own = {name.upper() for name in wanted.env or ()}
    proxies = {
        name: os.environ.get(name) or os.environ.get(name.lower()) for name in _PROXY_VARIABLES if name not in own
    }
    return Defaults(image, default_balancer_image(), {name: value for name, value in proxies.items() if value})


def _count(option: str, value: int) -> tuple[Role, int]:
    role, least = _COUNTS[option]
    most = MOST_NODES[role]
    if not least <= value <= most:
        raise KubeError(f"{option} must be from {least} to {most}, not {value}.")
    return role, value


def _image(text: str) -> str:
    if not _IMAGE.fullmatch(text.strip()):
        raise KubeError(f"The image {text!r} is not valid: write [REGISTRY/]NAME[:TAG][@DIGEST], in lower case.")
    return text.strip()


def _certificate_name(text: str) -> str:
    name = text.strip().lower().removesuffix(".")
    if not (is_address(name) or is_dns_name(name.removeprefix("*."))):
        raise KubeError(f"The tls_sans entry {text!r} is neither a host name nor an IP address.")
    return name


def _environment(env: Mapping[Any, Any]) -> dict[str, str]:
    parsed = {str(name): "" if value is None else as_text(value, f"env.{name}") for name, value in env.items()}
    for name, value in parsed.items():
        if not re.fullmatch(r"[^\s=\x00]+", name) or "\x00" in value:
            # What follows may be the value, which may be secret.
            start = re.split(r"[\s=]", name.strip())[0]
            raise KubeError(f"The env entry {start!r} is not valid: a name has no '=' or space.")
    return parsed
