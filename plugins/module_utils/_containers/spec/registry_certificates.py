"""Turning the `ca_file`, `cert_file` and `key_file` of registries into the text that the record keeps."""

from __future__ import annotations

import base64
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from ..._core.deadline import attempt
from ..._core.errors import KubeError, Problem, refusal, warning
from ..._registries import mirrors
from ..distributions.config_files import documents
from ..engine import bind_mounts, host_probe
from ..engine.machine import Machine
from ..job import EngineJob
from ..model.config import Config
from ..model.mounts import Mount
from ..model.observed import Observed
from ..model.record import Record
from ..model.registries import Data
from ..model.selectors import ALL
from ..model.spec import ClusterSpec


def of_task(job: EngineJob, spec: ClusterSpec, observed: Observed) -> ClusterSpec:
    """Returns the task's options with the files read. Refuses a file that cannot be used."""
    if not spec.registries or not mirrors.node_paths(spec.registries):
        return spec
    record = observed.record
    mounts = spec.mounts if spec.mounts is not None else record.mounts if record else ()
    files = _Files(
        job,
        spec.name,
        (*mounts, *(record.inherited_mounts if record else ())),
        spec.config or (record.config if record else Config()),
        _nodes(observed),
        record.image if record else spec.image or spec.defaults.image,
    )

    def refuse(error: KubeError) -> None:
        remedy = "Name a PEM file on the task's machine, or give its text as ca, cert or key."
        raise refusal("registry_file", str(error), remedy) from error

    return replace(spec, registries=files.inlined(spec.registries, refuse))


def repaired(job: EngineJob, record: Record, observed: Observed) -> tuple[Record, list[Problem]]:
    """Returns a record that may hold unchecked paths with the files read, and a warning for each that is left out."""
    lost: list[KubeError] = []
    files = _Files(
        job, record.name, (*record.mounts, *record.inherited_mounts), record.config, _nodes(observed), record.image
    )
    registries = files.inlined(record.registries, lost.append)
    remedy = "Give registries again, with a file that the task's machine has."
    warnings = [warning("registry_file", f"{error} The cluster goes on without it.", remedy) for error in lost]
    return replace(record, registries=registries), warnings


def _nodes(observed: Observed) -> list[str]:
    return sorted(name for name, container in observed.containers.items() if container.role)


@dataclass(frozen=True)
class _Files:
    job: EngineJob
    cluster: str
    mounts: Sequence[Mount]
    config: Config
    nodes: Sequence[str]
    image: str

    def inlined(self, registries: Data, unusable: Callable[[KubeError], None]) -> Data:
        """Returns the registries with each file's text in place of its path. `unusable` gets the errors."""
        configs = {}
        for host, config in registries["configs"].items():
            tls: dict[str, Any] = dict(config.get("tls", {}))
            for key in mirrors.PEM_KEYS:
                path = tls.get(f"{key}_file")
                if path is None or self._is_mounted_everywhere(path):
                    continue
                what = f"registries.configs.{host}.tls.{key}_file"
                try:
                    text = self._content(path, what).decode(errors="replace")
                    tls[key] = mirrors.parse_pem(text, key, f"{what} {path}", "That starts with -----BEGIN.")
                except KubeError as error:
                    unusable(error)
                    # A client's certificate and its key are of use only together.
                    pair = ("ca",) if key == "ca" else ("cert", "key")
                    tls = {name: value for name, value in tls.items() if name.removesuffix("_file") not in pair}
                tls.pop(f"{key}_file", None)
            configs[host] = {name: part for name, part in {**config, "tls": tls}.items() if part}
        self.job.secrets.update(mirrors.secrets_in({"configs": configs}))
        return {**registries, "configs": configs}

    def _mounted(self, path: str) -> list[tuple[Mount, str]]:
        """Returns the mounts that hold a path of the nodes, the innermost first, each with the path at its source."""
        inner = PurePosixPath(path)
        holding = sorted((m for m in self.mounts if inner.is_relative_to(m.target)), key=lambda m: -len(m.target))
        return [(mount, str(mount.source / inner.relative_to(mount.target))) for mount in holding]

    def _is_mounted_everywhere(self, path: str) -> bool:
        """Whether all nodes have the file through a mount. It then stays a path, so that they see it change."""
        engine, deadline = self.job.engine, self.job.deadline
        for mount, source in self._mounted(path):
            if mount.node != ALL:
                continue
            if mount.is_path:
                return not bind_mounts.missing(engine, [source], self.cluster, self.image, deadline)
            # Only a node can look into a volume.
            return all(attempt(partial(Machine(engine, n).has, path, deadline)) is not False for n in self.nodes[:1])
        return False

    def _content(self, path: str, what: str) -> bytes:
        """Reads a file. What the user gives the nodes at that path comes first, and what their image has there last."""
        engine, deadline = self.job.engine, self.job.deadline
        for section in self.config.nodes.values():
            if path in section.get("files", {}):
                return base64.b64decode(section["files"][path])
        for candidate in (*(source for mount, source in self._mounted(path) if mount.is_path), path):
            if os.path.lexists(candidate):
                return documents.read_bytes(Path(candidate), what)
        for name in self.nodes:
            if content := attempt(partial(Machine(engine, name).read, path, deadline)):
                return content
        if not self.nodes and host_probe.has_image(engine, self.image, deadline):
            with host_probe.probe(engine, self.cluster, self.image, deadline, unique=True) as probe:
                if content := probe.read(path, deadline):
                    return content
        # It says why this machine cannot give the file.
        return documents.read_bytes(Path(path), what)
