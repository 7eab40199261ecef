"""Reading and writing the copies of a cluster's record."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from ..._core.deadline import Deadline, in_parallel
from ..._core.errors import KubeError
from ..distributions.base import Cluster, Distribution
from ..engine import balancer
from ..engine.api_objects import IMAGE_LABEL
from ..engine.client import Engine
from ..engine.host_probe import probe
from ..engine.machine import Machine
from ..model.observed import Container
from ..model.record import Record, parse_record

T = TypeVar("T")
# The balancer is made first, so its copy covers the time before there is a node.
_BALANCER_LOCATION = (balancer.FOLDER, "evenkeel-record.json")
_COPY_SECONDS = 30


def read_record(
    engine: Engine, distribution: Distribution, containers: Iterable[Container], deadline: Deadline
) -> Record | None:
    """Returns the newest copy of the record in a cluster's containers."""

    def read(container: Container) -> bytes | None:
        path = "/".join(distribution.record_location if container.role else _BALANCER_LOCATION)
        return Machine(engine, container.name).read(path, deadline.within(_COPY_SECONDS))

    return _newest(_from_any(read, [container for container in containers if container.role or container.ours]))


def read_orphaned_record(
    engine: Engine, distribution: Distribution, name: str, volumes: Iterable[Mapping[str, Any]], deadline: Deadline
) -> Record | None:
    """Returns the newest copy of the record in the volumes of a cluster whose containers are all gone."""
    folder, path = distribution.record_location
    suffix = next(suffix for suffix, target in distribution.capabilities.volumes.items() if target == folder)
    holders = [volume for volume in volumes if volume["Name"].endswith(f"-{suffix}")]
    if not holders:
        return None
    image = holders[0]["Labels"][IMAGE_LABEL]
    if engine.image(image, deadline) is None:
        engine.pull(image, deadline)
    binds = [f"{volume['Name']}:/{volume['Name']}:ro" for volume in holders]
    with probe(engine, name, image, deadline, HostConfig={"Binds": binds}) as machine:
        return _newest(machine.read(f"/{volume['Name']}/{path}", deadline) for volume in holders)


class Recorder:
    """Keeps the cluster's record, in memory and on its containers, in step with the steps of a wave."""

    def __init__(self, cluster: Cluster, holders: Iterable[str]) -> None:
        self._cluster = cluster
        self._holders = set(holders)
        self._lock = threading.Lock()

    def save(self, change: Callable[[Record], Record] = lambda record: record) -> None:
        """Applies a change to the record, and writes it to every container that holds a copy."""
        cluster = self._cluster
        with self._lock:
            cluster.record = replace(change(cluster.record), generation=cluster.record.generation + 1)
            content, deadline = cluster.record.to_json(), cluster.deadline.within(_COPY_SECONDS)
            _from_any(lambda name: self._write(name, content, deadline), sorted(self._holders))

    def add_holder(self, name: str) -> None:
        """Gives a new container a copy, now and at each later change."""
        with self._lock:
            self._holders.add(name)
            self._cluster.record = replace(self._cluster.record, generation=max(1, self._cluster.record.generation))
            # Podman fills a new volume from the image at this first write, which takes as long as the disk does.
            self._write(name, self._cluster.record.to_json(), self._cluster.deadline)

    def drop_holder(self, name: str) -> None:
        with self._lock:
            self._holders.discard(name)

    def _write(self, name: str, content: bytes, deadline: Deadline) -> bool:
        cluster = self._cluster
        is_haproxy = name in (cluster.record.balancer, cluster.record.port_forwarder)
        folder, path = _BALANCER_LOCATION if is_haproxy else cluster.distribution.record_location
        cluster.machine(name).put(folder, {path: content}, deadline)
        return True


def _newest(contents: Iterable[bytes | None]) -> Record | None:
    records = [parse_record(content) for content in contents if content]
    return max(filter(None, records), key=lambda record: record.generation, default=None)


def _from_any(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Calls the function for each copy in parallel. One is enough, so it fails only if none gives a result."""
    errors = []

    def call(item: Any) -> T | None:
        try:
            return function(item)
        except KubeError as error:
            errors.append(error)
            return None

    results = [result for result in in_parallel(call, items) if result]
    if errors and not results:
        raise errors[0]
    return results
