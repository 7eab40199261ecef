"""Which kubeconfig files belong to a cluster, and keeping them current."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from ..._core.deadline import attempt
from ..._core.errors import KubeError
from ..._kube.kubeconfig import entries
from ..._kube.kubeconfig.entries import Credentials, Identity
from ..._model.damaged_files import is_whole_kubeconfig, state_of
from ..distributions.base import Cluster, Distribution
from ..model.observed import EngineFacts, Observed
from ..model.record import Record


@dataclass(frozen=True)
class KubeconfigSpec:
    """What a task asks of kubeconfig files. A missing or outdated file is only written if it is `maintained`."""

    path: str | None = None
    merge: bool = False
    maintained: bool = False

    def observe(self, name: str, distribution: Distribution, observed: Observed, cluster: Cluster | None) -> Observed:
        """Adds the cluster's own kubeconfig, the files that hold its entry, and those that must be written."""
        record = observed.record
        identity = identity_of(name, distribution, observed.engine, record)
        private, shared = entries.private_path(name), entries.kubectl_paths()
        given = [str(Path(self.path).absolute())] if self.path else []
        candidates = dict.fromkeys((*given, *(record.kubeconfigs if record else ()), private, *shared))
        # A file that cannot be read is only our concern if we are to write it.
        held = tuple(path for path in candidates if attempt(partial(entries.holds, path, identity)))
        if not self.maintained:
            return replace(observed, kubeconfig=next(iter(held), None), held_kubeconfigs=held)
        # kubectl's own file only serves as the cluster's when another tool put it there.
        usable = [
            path for path in held if path not in shared or (record and (record.adopted or path in record.kubeconfigs))
        ]
        primary = next(iter((*given, *usable)), private)
        merged = [next((path for path in shared if path in held), shared[0])] if self.merge and not given else []
        credentials = attempt(lambda: credentials_of(cluster)) if cluster else None
        stale = tuple(
            path
            for path in dict.fromkeys((primary, *merged))
            if not (credentials and entries.is_current(path, identity, credentials))
        )
        for path in stale:
            entries.check_writable(path, identity, credentials, merge=self.merge)
        return replace(observed, kubeconfig=primary, held_kubeconfigs=held, stale_kubeconfigs=stale)


def identity_of(name: str, distribution: Distribution, engine: EngineFacts, record: Record | None) -> Identity:
    """Returns what tells the cluster's entry from the others in a kubeconfig."""
    return Identity(*distribution.kubeconfig_names(name), engine.url, record.api_url(engine.host) if record else "")


def credentials_of(cluster: Cluster) -> Credentials:
    """Reads the administrator's credentials from the first control plane that has them whole."""
    path = cluster.distribution.admin_kubeconfig
    for node in cluster.record.control_plane_members:
        content = cluster.machine(node.name).read(path, cluster.deadline)
        if content and not state_of(content, is_whole_kubeconfig):
            return entries.parse_credentials(content)
    raise KubeError(f"No control plane of {cluster.record.name} has a whole {path}.")


def write_kubeconfig(cluster: Cluster, path: str) -> None:
    identity = identity_of(cluster.record.name, cluster.distribution, cluster.engine.facts, cluster.record)
    switch = cluster.record.config.cluster.get("switchCurrentContext", True)
    entries.write(path, identity, credentials_of(cluster), cluster.deadline, switch=switch)
