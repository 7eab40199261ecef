"""Parsing the cluster module's options, and the config file beneath them. Nothing after this reads raw options."""

from __future__ import annotations

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..._core.deadline import LONGEST_TIMEOUT, Deadline
from ..._core.errors import KubeError
from ..._core.names import checked_address, is_address, is_dns_name
from ..._core.options import as_text
from ..._core.ports import checked_port
from ..._kube.kubeconfig import entries
from ..._model.node import Role
from ..._model.spec import Removal, State
from ..distributions.table import CONFIGURABLE
from ..job import EngineJob
from ..model import extra_network, registries
from ..model.addresses import parse_subnet
from ..model.limits import MOST_NODES
from ..model.mounts import parse_mounts
from ..model.ports import parse_ports
from ..model.spec import ClusterSpec, Upgrade
from ..plan import desired_record
from . import config_file
from .registries_option import parse_registries

_COUNTS = {"control_planes": (Role.CONTROL_PLANE, 1), "workers": (Role.WORKER, 0)}
_IMAGE = re.compile(r"([\w.-]+(:[0-9]+)?/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@sha256:[0-9a-f]{64})?", re.ASCII)


@dataclass(frozen=True)
class ClusterTask:
    """A task of the cluster module: the spec that is planned for, and the options that the planner does not need."""

    spec: ClusterSpec
    distribution: str | None
    # The release channel that a k3d config has in place of an image.
    channel: str
    kubeconfig: str | None
    merge_kubeconfig: bool
    create: bool
    preflight: bool
    ignore_problems: tuple[str, ...]

    @property
    def leaves_running(self) -> bool:
        return self.spec.state not in (State.ABSENT, State.STOPPED)


def parse(job: EngineJob, params: Mapping[str, Any]) -> ClusterTask:
    """Returns what the options ask for. The job gets their secrets, and a config's warnings and timeout."""
    if params["config"] is None:
        spec, channel = _spec(params), ""
    else:
        with config_file.naming_unset() as unset:
            reading = config_file.read(params, unset)
            params = config_file.options(reading)
            spec, channel = config_file.completed(_spec(params), reading), reading.channel
        if reading.seconds:
            job.deadline = Deadline(min(reading.seconds, LONGEST_TIMEOUT))
        job.warnings += reading.warnings
        job.secrets.update(reading.config.secrets())
    job.secrets.update((spec.env or {}).values(), CONFIGURABLE.secrets_in(spec.settings or {}))
    job.secrets.update(registries.secrets_in(spec.registries or {}))
    if params["manifests"] and spec.state not in (State.ABSENT, State.STOPPED):
        from ..._kube.manifests import sources

        spec = replace(spec, manifests=sources.read(params["manifests"]))
        job.secrets.update(sources.secret_values(spec.manifests))
    return ClusterTask(
        spec,
        distribution=params["distribution"],
        channel=channel,
        kubeconfig=params["kubeconfig"],
        merge_kubeconfig=bool(params["merge_kubeconfig"]),
        create=params["create"],
        preflight=params["preflight"],
        ignore_problems=tuple(params["ignore_problems"]),
    )


def _spec(params: Mapping[str, Any]) -> ClusterSpec:
    def given(option: str, parser: Any) -> Any:
        return None if params[option] is None else parser(params[option])

    if params["name"] is None:
        raise KubeError("name is required, unless a config gives it.")
    # Other tools allow names that we would not give, so a new cluster's name is checked when it is planned.
    if not re.fullmatch(r"[\w.-]+", params["name"], re.ASCII):
        raise KubeError(f"The cluster name {params['name']!r} is not valid: use lower-case letters, digits and '-'.")
    spec = ClusterSpec(
        name=params["name"],
        state=State(params["state"]),
        counts=dict(_count(option, params[option]) for option in _COUNTS if params[option] is not None),
        version=given("version", lambda text: text.strip().removeprefix("v")),
        image=given("image", _image),
        balancer_image=given("balancer_image", _image),
        subnet=given("subnet", parse_subnet),
        extra_network=given("network", extra_network.parse_name),
        api_address=given("api_address", lambda text: checked_address(text.strip(), "api_address")),
        api_port=given("api_port", lambda port: checked_port(port, "The api_port")),
        tls_sans=given("tls_sans", lambda names: tuple(sorted({_certificate_name(name) for name in names}))),
        ports=given("ports", parse_ports),
        mounts=given("mounts", lambda mounts: parse_mounts(mounts, cwd=str(Path.cwd()), home=str(Path.home()))),
        env=given("env", _environment),
        settings=given(CONFIGURABLE.settings_option, CONFIGURABLE.parse_settings),
        registries=given("registries", lambda data: parse_registries(data, cwd=str(Path.cwd()), home=str(Path.home()))),
        upgrade=_upgrade(params),
        wait=params["wait"] is not False,
        restore_addons="component_missing" not in params["ignore_problems"],
        restart_crashed="component_down" not in params["ignore_problems"],
        recover=params["recover"],
        removal=Removal(True, params["delete_local_data"], params["ignore_disruption_budgets"]),
    )
    if spec.image and spec.version and not desired_record.image_has_version(spec.image, spec.version):
        raise KubeError(f"The tag of the image {spec.image} is not the version {spec.version}. Give only one.")
    return spec


def _upgrade(params: Mapping[str, Any]) -> Upgrade:
    name, batch = params["name"], params["upgrade_batch"]
    if batch < 1:
        raise KubeError(f"upgrade_batch must be at least 1, not {batch}.")
    folder = Path(params["upgrade_snapshots"] or Path(entries.private_path(name)).with_name("snapshots"))
    file = f"{name}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}.tar.gz"
    checks_etcd = "etcd_too_old" not in params["ignore_problems"]
    return Upgrade(batch=batch, snapshot=str(folder.absolute() / file), checks_etcd=checks_etcd)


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
