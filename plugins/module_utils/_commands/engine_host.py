"""The engine_host module."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._containers.job import EngineJob
from .._core.deadline import attempt
from .._core.errors import refusal
from .._core.names import checked_address
from .._hosts.model import container_engine as plan
from .._hosts.model.proxy import parse_proxy
from .._hosts.system import container_engine
from .._hosts.system.facts import survey
from .._hosts.system.host import Host


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    host = Host()
    proxy = None if params["proxy"] is None else parse_proxy(params["proxy"])
    if params["address"]:
        _check_own(checked_address(params["address"], "evenkeel_node_ip"))
    found = survey(host, job.deadline)
    system = container_engine.system(host, found.family, job.deadline)
    job.result["address"] = found.default_address
    if params["install"]:
        job.result["ready"] = provide(job, host, system, params["engine"], proxy)
    else:
        named = job.connection.docker_host or os.environ.get("DOCKER_HOST")
        job.result["ready"] = bool(system.engines or named or attempt(job.connection.resolve))


def _check_own(address: str) -> None:
    """The engine would only say so once the nodes exist, and then the address is fixed."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
            trial.bind((address, 0))
    except OSError as error:
        message = f"This host does not have the address {address}."
        raise refusal("address_not_on_host", message, "Set evenkeel_node_ip to an address of the host.") from error


def provide(
    job: EngineJob, host: Host, system: plan.System, asked: str | None, proxy: Mapping[str, str] | None
) -> bool:
    """Returns whether the engine can be used, which in check mode it may not."""
    deadline = job.deadline
    engine = plan.choose_engine(system, asked)
    names, installed = plan.packages(system, engine), engine in system.engines

    def take(action: str, subject: str, work: Callable[[], None]) -> None:
        if job.check_mode:
            job.note(action, subject=subject)
        else:
            with job.step(action, subject=subject):
                work()

    # First, since a package may start the engine.
    files = {} if proxy is None else container_engine.proxy_files(host, engine, proxy)
    if files:
        take("set_proxy", engine, partial(container_engine.write_proxy, host, files, deadline, installed=installed))
    if names:
        take("install", " ".join(names), partial(container_engine.install, host, system, names, proxy or {}, deadline))
    if (files and installed) or container_engine.restart_is_due(host):
        take("restart", engine, partial(container_engine.restart, host, engine, deadline))
    if container_engine.boot_cover_is_due(host, engine, deadline):
        take("start_at_boot", engine, partial(container_engine.settle_boot_cover, host, deadline))
    for unit in container_engine.disabled_units(host, engine, deadline):
        take("enable", unit, partial(container_engine.enable, host, unit, deadline))
    down = container_engine.is_down(host, engine, deadline)
    if down:
        take("start", engine, partial(container_engine.start, host, engine, deadline))
    return not (job.check_mode and (names or down))
