"""The engine_host module: finds out whether an inventory host has a container engine, or gives it one."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from .._containers.job import EngineJob
from .._core.deadline import attempt
from .._core.names import checked_address
from .._hosts.agent.engine_host import check_own_address, provide
from .._hosts.model.proxy import parse_proxy
from .._hosts.system import container_engine
from .._hosts.system.facts import gather_system_facts
from .._hosts.system.host import Host


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    host = Host()
    proxy = None if params["proxy"] is None else parse_proxy(params["proxy"])
    if params["address"]:
        check_own_address(checked_address(params["address"], "evenkeel_node_ip"))
    found = gather_system_facts(host, job.deadline)
    system = container_engine.read_system(host, found.family, job.deadline)
    job.result["address"] = found.default_address
    if params["install"]:
        job.result["ready"] = provide(job, host, system, params["engine"], proxy)
    else:
        named = job.connection.docker_host or os.environ.get("DOCKER_HOST")
        job.result["ready"] = bool(system.engines or named or attempt(job.connection.resolve))
