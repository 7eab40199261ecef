"""The kubeconfig of a cluster of hosts, on the controller."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ...module_utils._core.codec import Data
from ...module_utils._core.deadline import Deadline
from ...module_utils._core.errors import KubeError, Problem, warning
from ...module_utils._hosts.model.fleet import Fleet
from ...module_utils._hosts.model.host import FleetHost, Membership
from ...module_utils._hosts.model.keepalived import VIRTUAL_ADDRESS
from ...module_utils._hosts.model.virtual_address import recorded_address, serving
from ...module_utils._hosts.plan.parts import NODES
from ...module_utils._kube.kubeconfig import entries
from ...module_utils._kube.kubeconfig.entries import Credentials, Identity
from .cluster_inventory import ClusterInventory
from .table import PROVIDERS

_SECONDS = 30
_REACH_SECONDS = 3


class FleetKubeconfig:
    """The cluster's entries in its own kubeconfig and, if they are merged, in kubectl's.

    Without a virtual address, each of several control planes also has a context, for when the usual one is down.
    """

    def __init__(self, cluster: ClusterInventory, fleet: Fleet) -> None:
        self._fleet, self._merge = fleet, cluster.options.merge_kubeconfig
        self._context = cluster.options.context or fleet.name
        self.path = cluster.options.kubeconfig or entries.private_path(fleet.name)
        self._paths = [self.path]
        if self._merge and not cluster.options.kubeconfig:
            self._paths.append(entries.kubectl_paths()[0])
        port = self._port = PROVIDERS[cluster.distribution].api_port(fleet)
        servers = [*fleet.delegates(), *(host for host in fleet.control_planes if host.managed and host.is_new)]
        recorded = recorded_address(fleet)
        self._virtual = recorded if serving(fleet, recorded) else ""
        # A run that leaves the nodes alone gives no certificate a new name.
        follows_variables = NODES in cluster.options.parts
        places = (_endpoint(host, asked=follows_variables) or self._virtual or _own_name(host) for host in servers)
        self._urls = list(dict.fromkeys(_url(place, port) for place in places))
        # The file may be from before the virtual address came or went, or from a cluster that had it.
        asked = (host.spec.settings.get(VIRTUAL_ADDRESS) for host in servers if host.spec)
        others = filter(None, (recorded, *asked, *map(_own_name, servers)))
        self._known_urls = list(dict.fromkeys((*self._urls, *(_url(place, port) for place in others))))
        texts = (host.facts.view.kubeconfig for host in fleet.delegates() if host.facts and host.facts.view)
        self._text = next(filter(None, texts), "")

    @property
    def url(self) -> str | None:
        """The API's URL: the one in the file for as long as it leads to a control plane, or else the best one."""
        return self._held_url(self._urls) or next(iter(self._urls), None)

    def is_held(self) -> bool:
        """Returns whether the file has the cluster's entries."""
        return self._held_url(self._known_urls) is not None

    def check(self) -> None:
        """Refuses a file that cannot be written. It comes first, so that the run does not fail at its very end."""
        identity = self._identity(str(self._held_url(self._known_urls) or self.url))
        for path in self._paths if self._urls and (self._text or not self._fleet.ca_digest) else ():
            entries.check_writable(path, identity, self._credentials(), merge=self._merge)

    def update(self, *, check_mode: bool) -> tuple[bool, list[Problem]]:
        """Writes the entries unless they are current. Returns whether they were not, and any warnings."""
        credentials, identity = self._credentials(), self._identity(str(self.url))
        if credentials is None or not self._fleet.answers:
            return False, []
        stale = [path for path in self._paths if not self._is_current(path, identity, credentials)]
        if check_mode or not stale:
            return bool(stale), []
        self.check()
        for path in stale:
            self._write(path, identity, credentials)
        try:
            entries.check_reachable(identity.server, credentials, Deadline(_REACH_SECONDS))
        except KubeError as error:
            message = f"The API of {self._fleet.name} does not answer this machine at {identity.server}: {error}"
            return True, [
                warning("api_unreachable", message, "Set an api_endpoint that it can reach, or use a tunnel.")
            ]
        return True, []

    def remove(self, *, check_mode: bool) -> bool:
        held = [(path, self._identity(url)) for path in self._paths for url in self._known_urls]
        held = [(path, identity) for path, identity in held if entries.holds(path, identity)]
        for path, identity in () if check_mode else held:
            for one in (*self._written_for_hosts(path), identity):
                entries.remove(path, one, Deadline(_SECONDS))
        return bool(held)

    def _is_current(self, path: str, identity: Identity, credentials: Credentials) -> bool:
        desired = self._desired_for_hosts(path)
        current = all(entries.is_current(path, one, credentials) for one in (identity, *desired))
        return current and set(self._written_for_hosts(path)) == set(desired)

    def _write(self, path: str, identity: Identity, credentials: Credentials) -> None:
        desired, deadline = self._desired_for_hosts(path), Deadline(_SECONDS)
        for outdated in (one for one in self._written_for_hosts(path) if one not in desired):
            entries.remove(path, outdated, deadline)
        former = self._identity(self._held_url(self._known_urls, path) or identity.server)
        if former != identity:
            # An entry with another URL is recognised by its CA, so that of a predecessor must get ours first.
            entries.write(path, former, credentials, deadline)
        entries.write(path, identity, credentials, deadline)
        for one in desired:
            entries.write(path, one, credentials, deadline, switch=False)

    def _written_for_hosts(self, path: str) -> list[Identity]:
        """Returns the entries for single control planes that the file has."""
        ours = entries.our_servers(path).items()
        return [Identity(name, self._context, url, url) for name, url in ours if name.startswith(f"{self._context}@")]

    def _desired_for_hosts(self, path: str) -> list[Identity]:
        """Returns the entries for single control planes that it should have. One that does not answer keeps its own."""
        written, found = {one.context: one for one in self._written_for_hosts(path)}, []
        for host in self._fleet.control_planes:
            name = f"{self._context}@{host.host}"
            if host.membership is Membership.MEMBER:
                url = _url(_own_name(host), self._port)
                found.append(Identity(name, self._context, url, url))
            elif name in written:
                found.append(written[name])
        return found if found[1:] and not self._virtual else []

    def _held_url(self, urls: Iterable[str], path: str = "") -> str | None:
        """Returns the one of these URLs that the file leads to."""
        with suppress(KubeError):
            return next((url for url in urls if entries.holds(path or self.path, self._identity(url))), None)
        return None

    def _identity(self, url: str) -> Identity:
        # The URL tells it from a namesake, and lets a cluster that is built anew take its predecessor's place.
        return Identity(self._context, self._context, url, url)

    def _credentials(self) -> Credentials | None:
        return entries.parse_credentials(self._text.encode()) if self._text else None


def _kept(host: FleetHost) -> Data:
    return host.record.settings if host.record and not host.is_new else {}


def _endpoint(host: FleetHost, *, asked: bool) -> str:
    given = host.spec.settings if host.spec and asked else {}
    return str(given.get("api_endpoint", _kept(host).get("api_endpoint")) or "")


def _own_name(host: FleetHost) -> str:
    """Returns a control plane's name or address. Only a name that it was given when it joined is in its certificate."""
    return str((host.spec.contact if host.spec and host.is_new else _kept(host).get("contact")) or host.address)


def _url(place: str, port: int) -> str:
    place = f"[{place}]" if place.count(":") > 1 else place
    return f"https://{place}" if ":" in place.rpartition("]")[2] else f"https://{place}:{port}"
