"""The image module: loads images into a cluster's nodes from an archive or from the engine, or removes them."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from .._containers.job import EngineJob
from .._containers.model.selectors import ALL, parse_selector
from .._containers.operations.images import load_from_engine, loader_for
from .._core.errors import KubeError
from .._model.images import spellings


def run(job: EngineJob, params: Mapping[str, Any]) -> None:
    asked = [text.strip() for text in params["name"] or ()]
    names = [name for text in asked for name in spellings(text)]
    cluster, path, present = params["cluster"], params["archive"], params["state"] == "present"
    _check_options(params)
    selectors = [parse_selector(text.strip()) for text in ([ALL] if params["nodes"] is None else params["nodes"])]
    with ExitStack() as stack:
        if params["runtime"] == "host":
            from .._hosts.agent.images import own_loader

            loader = own_loader(job, cluster)
        else:
            stack.enter_context(job.locking(cluster))
            stack.enter_context(job.engine.shells.kept())
            loader = loader_for(job, cluster, selectors)
        if present and path:
            loader.load_archive(path, asked)
        elif present:
            load_from_engine(job, loader, asked)
        elif path and not names:
            loader.remove_archived(path)
        else:
            loader.remove(names)
    loader.finish()


def _check_options(params: Mapping[str, Any]) -> None:
    on_host = params["runtime"] == "host"
    if params["name"] is None and not params["archive"]:
        raise KubeError("Give name or archive.")
    if on_host and params["nodes"] is not None:
        raise KubeError("runtime: host acts on the machine that runs the task, so it takes no nodes.")
    if on_host and params["state"] == "present" and not params["archive"]:
        raise KubeError("runtime: host loads from a file on the host. Give archive.")
