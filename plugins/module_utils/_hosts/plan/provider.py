"""The controller's side of a distribution on hosts: its variables, its settings and its checks."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from ..._core.codec import Data
from ..._core.errors import Problem, refusal
from ..._model.node import Phase, Role
from ..._model.snapshots import Snapshot
from ..model.capabilities import FleetCapabilities
from ..model.fleet import Fleet
from ..model.host import FleetHost
from ..model.keepalived import VIRTUAL_ADDRESS
from ..model.spec import HostSpec
from ..preflight.needs import Needs
from .procedure import Procedure


@dataclass(frozen=True)
class Target:
    """What an upgrade is to give a host."""

    # Empty if only its files can tell.
    version: str
    package: Data
    differs: bool
    # False if no variable and no channel has chosen it.
    asked: bool = True


class Provider(ABC):
    """What the controller asks of a distribution. It does no I/O on hosts, which is HostDistribution's part."""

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
        """Returns a managed host with its settings, package, drift and problems.

        It must take no longer in a larger fleet.
        """

    @abstractmethod
    def needs(self, fleet: Fleet) -> Needs: ...

    @abstractmethod
    def expects_dns(self, fleet: Fleet) -> bool: ...

    def check_supported(self, fleet: Fleet) -> None:  # noqa: B027
        """Refuses a cluster that can be reset or restored, but not observed well enough for anything else."""

    def procedure(self, fleet: Fleet) -> Procedure:  # noqa: ARG002
        """Returns what `site` must do on the cluster as a whole, once its hosts are complete. It may refuse."""
        return Procedure()

    def check_can_be_saved(self, fleet: Fleet) -> None:  # noqa: B027
        """Refuses while a procedure is unfinished, since a control plane's keys may not fit the datastore."""

    def api_port(self, fleet: Fleet) -> int:
        ports = (host.installation.api_port for host in fleet.servers if host.installation)
        return next(filter(None, ports), self.capabilities.api_port)

    def fixed(self, fleet: Fleet) -> Mapping[str, str]:  # noqa: ARG002
        """Returns the settings that the stored objects depend on, as the cluster has them or will."""
        return {}

    def digests(self, fleet: Fleet) -> Mapping[str, str]:  # noqa: ARG002
        """Returns digests of the cluster's secrets, for an archive to be checked against."""
        return {}

    def spec_for_archive(self, spec: HostSpec, snapshot: Snapshot, *, bootstraps: bool) -> HostSpec:  # noqa: ARG002
        """Returns a host's spec for a restore. One that `bootstraps` gets the archive's version by default."""
        return spec

    def restore_problems(self, fleet: Fleet, snapshot: Snapshot) -> Iterable[Problem]:  # noqa: ARG002
        """Returns what a restore onto these hosts would lose. It is refused, unless ignore_problems has their codes."""
        return ()

    def archive_problems(self, host: FleetHost, snapshot: Snapshot) -> Iterable[Problem]:  # noqa: ARG002
        """Returns the reasons why the archive does not fit this host."""
        return ()

    def inquiry(self, spec: HostSpec) -> Data | None:  # noqa: ARG002
        """Returns what a host needs to look up its channel's version for an upgrade, or None if there is no need."""
        return None

    def target(self, host: FleetHost, fleet: Fleet) -> Target:  # noqa: ARG002
        """Returns the version and the package that an upgrade is to give the host."""
        return Target("", {}, differs=False, asked=False)


class EngineProvider(Provider):
    """The provider for a host that only runs a container engine, whose nodes share its kernel."""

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
    """Returns the version that the host's channel names now, or refuses if the host could not look it up."""
    offer = host.facts.offer if host.facts else None
    if offer and offer.failure:
        message = f"{host.host} cannot tell which version its channel has: {offer.failure}"
        raise refusal("no_version", message, "Nothing was changed.", host.name)
    return offer.version if offer else ""


def crashes_on_its_record(host: FleetHost, fleet: Fleet) -> bool:
    """Returns whether a node keeps crashing with settings that it has never worked with, and has saved no others.

    That is how a first control plane with a bad setting is left, and how earlier releases left any node.
    """
    if host.record is None or host.is_new or host.installation is None or host.working_settings is not None:
        return False
    unverified = host.record.unproven or host.record.phase is Phase.BOOTSTRAPPING
    # While the control planes are down, any node ends for want of them.
    own_fault = host.facts is not None and any(program.has_own_fault for program in host.facts.programs)
    return unverified and own_fault and not fleet.is_ready(host)


def kept_settings(host: FleetHost, fleet: Fleet, own: tuple[str, ...], suspect: tuple[str, ...]) -> dict[str, Any]:
    """Returns the settings for the host's record: those of its spec, over those that it last worked with.

    A new host starts from those of a member with its role, except for the `own` ones.
    If a host keeps crashing and has no working settings, the `suspect` ones are those of a member that works, or none.
    """
    if host.record and not host.is_new:
        before = dict(host.record.settings if host.working_settings is None else host.working_settings)
        # The host may no longer have the address that it last worked with.
        before.update((key, value) for key, value in host.record.settings.items() if key == "address")
        if crashes_on_its_record(host, fleet):
            peers = (other.working_settings for other in fleet.members if other.role is host.role)
            theirs = next(filter(None, peers), {})
            before = {key: value for key, value in before.items() if key not in suspect}
            before.update((key, theirs[key]) for key in suspect if key in theirs)
    else:
        model = fleet.model_for(host.role) if host.is_new else None
        shared = (model.working_settings or model.record.settings) if model and model.record else {}
        before = {key: value for key, value in shared.items() if key not in own}
    kept = {**before, **(host.spec.settings if host.spec else {})}
    if not host.is_control_plane:
        kept.pop("tls_sans", None)
        kept.pop(VIRTUAL_ADDRESS, None)
    return kept
