"""The kubeconfig of a cluster of hosts, on the controller."""

from __future__ import annotations

from contextlib import suppress

from ...module_utils._core.codec import Data
from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import KubeError, Problem, warning
from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.model.host import FleetHost
from ...module_utils._kube.kubeconfig import entries
from ...module_utils._kube.kubeconfig.entries import Credentials, Identity
from .cluster_inventory import ClusterInventory
from .table import PROVIDERS

_SECONDS = 30
_REACH_SECONDS = 3


class FleetKubeconfig:
    """The cluster's entries in its own kubeconfig and, if they are merged, in kubectl's."""

    def __init__(self, cluster: ClusterInventory, fleet: Fleet) -> None:
        self._fleet, self._merge = fleet, cluster.options.merge_kubeconfig
        self._context = cluster.options.context or fleet.name
        self.path = cluster.options.kubeconfig or entries.private_path(fleet.name)
        self._paths = [self.path]
        if self._merge and not cluster.options.kubeconfig:
            self._paths.append(entries.kubectl_paths()[0])
        port = PROVIDERS[cluster.distribution].api_port(fleet)
        servers = [*fleet.delegates(), *(host for host in fleet.control_planes if host.managed and host.is_new)]
        self._urls = list(dict.fromkeys(_url(host, port) for host in servers))
        texts = (host.facts.view.kubeconfig for host in fleet.delegates() if host.facts and host.facts.view)
        self._text = next(filter(None, texts), "")

    @property
    def url(self) -> str | None:
        """The API's URL: the one in the file for as long as it leads to a control plane, or else the best one."""
        with suppress(KubeError):
            return next((url for url in self._urls if self._leads_to(url)), next(iter(self._urls), None))
        return next(iter(self._urls), None)

    def is_held(self) -> bool:
        """Returns whether the file has the cluster's entries."""
        with suppress(KubeError):
            return any(map(self._leads_to, self._urls))
        return False

    def check(self) -> None:
        """Refuses a file that cannot be written. It comes first, so that the run does not fail at its very end."""
        for path in self._paths if self._urls and (self._text or not self._fleet.ca_digest) else ():
            entries.check_writable(path, self._identity(str(self.url)), self._credentials(), merge=self._merge)

    def update(self, *, check_mode: bool) -> tuple[bool, list[Problem]]:
        """Writes the entries unless they are current. Returns whether they were not, and any warnings."""
        credentials, identity = self._credentials(), self._identity(str(self.url))
        if credentials is None or not self._fleet.answers:
            return False, []
        stale = [path for path in self._paths if not entries.is_current(path, identity, credentials)]
        if check_mode or not stale:
            return bool(stale), []
        self.check()
        for path in stale:
            entries.write(path, identity, credentials, Deadline(_SECONDS))
        try:
            entries.check_reachable(identity.server, credentials, Deadline(_REACH_SECONDS))
        except KubeError as error:
            message = f"The API of {self._fleet.name} does not answer this machine at {identity.server}: {error}"
            return True, [
                warning("api_unreachable", message, "Set an api_endpoint that it can reach, or use a tunnel.")
            ]
        return True, []

    def remove(self, *, check_mode: bool) -> bool:
        held = [(path, self._identity(url)) for path in self._paths for url in self._urls]
        held = [(path, identity) for path, identity in held if entries.holds(path, identity)]
        for path, identity in () if check_mode else held:
            entries.remove(path, identity, Deadline(_SECONDS))
        return bool(held)

    def _leads_to(self, url: str) -> bool:
        return entries.holds(self.path, self._identity(url))

    def _identity(self, url: str) -> Identity:
        # The URL tells it from a namesake, and lets a cluster that is built anew take its predecessor's place.
        return Identity(self._context, self._context, url, url)

    def _credentials(self) -> Credentials | None:
        return entries.parse_credentials(self._text.encode()) if self._text else None


def _url(host: FleetHost, port: int) -> str:
    """Returns a control plane's API URL. Only a name that it was given when it joined is in its certificate."""
    kept: Data = host.record.settings if host.record and not host.is_new else {}
    asked = host.spec.settings if host.spec else {}
    contact = host.spec.contact if host.spec and host.is_new else kept.get("contact")
    place = asked.get("api_endpoint", kept.get("api_endpoint")) or contact or host.address
    place = f"[{place}]" if place.count(":") > 1 else place
    return f"https://{place}" if ":" in place.rpartition("]")[2] else f"https://{place}:{port}"
