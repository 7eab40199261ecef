"""Preparing an inventory host to run a cluster in containers."""

from __future__ import annotations

import socket
from collections.abc import Callable, Mapping
from functools import partial

from ..._core.errors import refusal
from ..._core.job import Job
from ..model import container_engine as plan
from ..system import container_engine
from ..system.host import Host


def check_own_address(address: str) -> None:
    """Refuses an address that this host lacks. The engine would only say so once the address is fixed."""
    try:
        with socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET) as trial:
            trial.bind((address, 0))
    except OSError as error:
        message = f"This host does not have the address {address}."
        raise refusal("address_not_on_host", message, "Set evenkeel_node_ip to an address of the host.") from error


def provide(job: Job, host: Host, system: plan.System, asked: str | None, proxy: Mapping[str, str] | None) -> bool:
    """Installs, configures and starts the engine. Returns whether it can be used, which in check mode it may not."""
    deadline = job.deadline
    engine = plan.choose_engine(system, asked)
    names, installed = plan.packages(system, engine), engine in system.engines

    def take(action: str, subject: str, work: Callable[[], None]) -> None:
        job.run_step(action, None, subject, work)

    # First, since a package may start the engine.
    files = {} if proxy is None else container_engine.proxy_files(host, engine, proxy)
    if files:
        take("set_proxy", engine, partial(container_engine.write_proxy, host, files, deadline, installed=installed))
    if names:
        take("install", " ".join(names), partial(container_engine.install, host, system, names, proxy or {}, deadline))
    if (files and installed) or container_engine.restart_is_due(host):
        take("restart", engine, partial(container_engine.restart, host, engine, deadline))
    if container_engine.boot_drop_in_differs(host, engine, deadline):
        take("start_at_boot", engine, partial(container_engine.toggle_boot_drop_in, host, deadline))
    for unit in container_engine.disabled_units(host, engine, deadline):
        take("enable", unit, partial(container_engine.enable, host, unit, deadline))
    down = container_engine.is_down(host, engine, deadline)
    if down:
        take("start", engine, partial(container_engine.start, host, engine, deadline))
    return not (job.check_mode and (names or down))
