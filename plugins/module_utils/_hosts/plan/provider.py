"""What the controller must know of a distribution, besides its traits."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, ClassVar

from ..._core.errors import Problem, refusal
from ..._model.node import Role
from ..._model.snapshots import Snapshot
from ..model.fleet import Fleet
from ..model.state import Data, FleetCapabilities, FleetHost, HostSpec, Target
from ..preflight.needs import Needs


class Provider(ABC):
    capabilities: ClassVar[FleetCapabilities]
    version_variables: ClassVar[str] = ""

    def read_variables(self, options: Data, host: Data, find_file: Callable[[str], str]) -> tuple[Data, Data]:  # noqa: ARG002
        """Returns the role's and the host's variables, with other tools' translated and the files they name read."""
        return options, host

    @abstractmethod
    def spec(self, options: Data, role: Role, common: HostSpec) -> HostSpec:
        """Adds the role's variables that are set, named without their prefix. Raises KubeError for a bad one.

        `common` has the per-host variables; its settings may hold "proxy", "tls_sans" and "api_endpoint".
        """

    @abstractmethod
    def complete(self, host: FleetHost, fleet: Fleet) -> FleetHost:
        """Gives a managed host its settings, package, drift and objections. Takes no longer in a larger fleet."""

    @abstractmethod
    def needs(self, fleet: Fleet) -> Needs: ...

    @abstractmethod
    def expects_dns(self, fleet: Fleet) -> bool: ...

    def api_port(self, fleet: Fleet) -> int:
        ports = (host.installation.api_port for host in fleet.servers if host.installation)
        return next(filter(None, ports), self.capabilities.api_port)

    def fixed(self, fleet: Fleet) -> Mapping[str, str]:  # noqa: ARG002
        """The settings that the stored objects depend on, as the cluster has them or will."""
        return {}

    def digests(self, fleet: Fleet) -> Mapping[str, str]:  # noqa: ARG002
        """Those of its secrets, for an archive to be checked against."""
        return {}

    def spec_for_archive(self, spec: HostSpec, snapshot: Snapshot, *, founds: bool) -> HostSpec:  # noqa: ARG002
        """What a host asks for in a restore: one that `founds` gets the archive's version, unless told otherwise."""
        return spec

    def restore_problems(self, fleet: Fleet, snapshot: Snapshot) -> Iterable[Problem]:  # noqa: ARG002
        """What a restore onto these hosts would lose. It is refused, unless ignore_problems has their codes."""
        return ()

    def archive_problems(self, host: FleetHost, snapshot: Snapshot) -> Iterable[Problem]:  # noqa: ARG002
        return ()

    def inquiry(self, spec: HostSpec) -> Data | None:  # noqa: ARG002
        """What a host needs to make its offer for an upgrade; None if the wish leaves nothing to ask."""
        return None

    def target(self, host: FleetHost, fleet: Fleet) -> Target:  # noqa: ARG002
        return Target("", {}, differs=False, asked=False)


class EngineProvider(Provider):
    """For a host that only runs a container engine, whose nodes share its kernel."""

    capabilities = FleetCapabilities(
        "engine", 0, workers_join_together=False, resolves_version=False, makes_nodes=False
    )

    def spec(self, options: Data, role: Role, common: HostSpec) -> HostSpec:  # noqa: ARG002
        return common

    def complete(self, host: FleetHost, fleet: Fleet) -> FleetHost:  # noqa: ARG002
        return host

    def needs(self, fleet: Fleet) -> Needs:  # noqa: ARG002
        return Needs()

    def expects_dns(self, fleet: Fleet) -> bool:  # noqa: ARG002
        return False


def offered(host: FleetHost) -> str:
    offer = host.sighting.offer if host.sighting else None
    if offer and offer.failure:
        message = f"{host.host} cannot tell which version its channel has: {offer.failure}"
        raise refusal("no_version", message, "Nothing was changed.", host.name)
    return offer.version if offer else ""


def kept_settings(host: FleetHost, fleet: Fleet, own: tuple[str, ...]) -> dict[str, Any]:
    """What is asked for, over what the host had or else what a fellow has. `own` ones are never a fellow's."""
    if host.record and not host.is_new:
        before = dict(host.record.settings)
    else:
        model = fleet.model_for(host.role) if host.is_new else None
        shared = model.record.settings if model and model.record else {}
        before = {key: value for key, value in shared.items() if key not in own}
    kept = {**before, **(host.spec.settings if host.spec else {})}
    if not host.is_control_plane:
        kept.pop("tls_sans", None)
    return kept
