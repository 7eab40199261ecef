"""The engine_host module."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from .._machines.deadline import attempt
from .._machines.host import Host
from .._plan import engine_host as plan
from .._plan.errors import refusal
from .._plan.fleet.proxy import parse_proxy
from .._plan.names import checked_address
from .._services import host_engine
from .._services.host_survey import survey
from .job import Job


def run(job: Job, params: Mapping[str, Any]) -> None:
    host = Host()
    proxy = None if params["proxy"] is None else parse_proxy(params["proxy"])
    if params["address"]:
        _check_own(checked_address(params["address"], "evenkeel_node_ip"))
    found = survey(host, job.deadline)
    system = host_engine.system(host, found.family, job.deadline)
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


def provide(job: Job, host: Host, system: plan.System, asked: str | None, proxy: Mapping[str, str] | None) -> bool:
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
    files = {} if proxy is None else host_engine.proxy_files(host, engine, proxy)
    if files:
        take("set_proxy", engine, partial(host_engine.write_proxy, host, files, deadline, installed=installed))
    if names:
        take("install", " ".join(names), partial(host_engine.install, host, system, names, proxy or {}, deadline))
    if (files and installed) or host_engine.restart_is_due(host):
        take("restart", engine, partial(host_engine.restart, host, engine, deadline))
    if host_engine.boot_cover_is_due(host, engine, deadline):
        take("start_at_boot", engine, partial(host_engine.settle_boot_cover, host, deadline))
    for unit in host_engine.disabled_units(host, engine, deadline):
        take("enable", unit, partial(host_engine.enable, host, unit, deadline))
    down = host_engine.is_down(host, engine, deadline)
    if down:
        take("start", engine, partial(host_engine.start, host, engine, deadline))
    return not (job.check_mode and (names or down))
