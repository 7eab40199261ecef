"""Reading the status of kube-proxy, the network plugin and CoreDNS through the API.

A host can read only its own files, so this is how a control plane watches the pods on the other hosts.
"""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace

from .._core.deadline import Deadline, attempt, in_parallel
from .._core.times import parse_time
from .._kube.api import Kube, Object
from .._model.programs import ADD_ONS, Program
from .fatal_lines import fatal_line, quoted
from .pod_programs import NAMESPACES

_LOG_SECONDS = 4
# All pods of a DaemonSet may crash at once, and a few logs say why.
_MOST_LOGS = 6
# What the kubelet says of a container that ended with its machine.
_ENDED_BY_A_BOOT = ("Unknown", "ContainerStatusUnknown")
# What the kubelet sends in place of a log that is gone.
_NO_LOG = "unable to retrieve container logs"
_CANNOT_START = ("CreateContainerConfigError", "InvalidImageName")


def addon_programs(kube: Kube, deadline: Deadline) -> list[Program]:
    """Returns the add-ons' programs, with the fatal lines of those that have crashed and are not ready.

    One that has yet to be tried is left out, since pulling its image may take any time.
    """
    listings = kube.get_many([f"/api/v1/namespaces/{namespace}/pods" for namespace in NAMESPACES], deadline)
    found = [entry for listing in listings for pod in (listing or {}).get("items") or () for entry in _programs(pod)]
    logs = [log for _program, log in found if log][:_MOST_LOGS]

    def read(path: str) -> str:
        log = attempt(lambda: kube.send("GET", path, None, deadline.within(_LOG_SECONDS))) or ""
        return "" if log.startswith(_NO_LOG) else fatal_line(log, ended=True)

    lines = dict(zip(logs, in_parallel(read, logs)))
    return [replace(program, fatal_line=lines.get(log) or program.fatal_line) for program, log in found]


def _programs(pod: Object) -> Iterator[tuple[Program, str]]:
    """Yields the pod's program if it has one, with the path of the log of its last crash, or an empty one."""
    metadata, status = pod["metadata"], pod.get("status", {})
    main = next((entry for entry in status.get("containerStatuses", ()) if entry["name"] in ADD_ONS), None)
    # A pod that was evicted, or ended by its node's shutdown, stays listed beside its replacement.
    if main is None or "deletionTimestamp" in metadata or status.get("phase") in ("Failed", "Succeeded"):
        return
    # An init container that fails keeps the program from starting.
    unfinished = (entry for entry in status.get("initContainerStatuses", ()) if not entry["ready"] and _crash(entry))
    container = next(unfinished, main)
    state, crash = container["state"], {} if container["ready"] else _crash(container)
    name = f"{metadata['namespace']}/{metadata['name']}"
    program = Program(main["name"], pod["spec"]["nodeName"], "running" in state, container["restartCount"], pod=name)
    if state.get("waiting", {}).get("reason") in _CANNOT_START:
        yield replace(program, restarts=None, fatal_line=quoted(state["waiting"].get("message", ""))), ""
    elif crash:
        began, ended = (parse_time(crash[key]) if crash.get(key) else 0 for key in ("startedAt", "finishedAt"))
        said = quoted((crash.get("message") or "").strip().rpartition("\n")[2])
        query = f"container={container['name']}&tailLines=400{'' if 'terminated' in state else '&previous=true'}"
        log = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}/log?{query}"
        since = state.get("running", {}).get("startedAt")
        seconds_run, seconds_up = ended - began if began > 0 else 0, time.time() - parse_time(since) if since else None
        yield replace(program, fatal_line=said, seconds_run=seconds_run, seconds_up=seconds_up), log
    elif program.running:
        yield program, ""


def _crash(container: Object) -> Object:
    """Returns how a container last ended in this boot of its node, if it has."""
    ended: Object = container["state"].get("terminated") or container.get("lastState", {}).get("terminated") or {}
    return {} if ended.get("reason") in _ENDED_BY_A_BOOT else ended
