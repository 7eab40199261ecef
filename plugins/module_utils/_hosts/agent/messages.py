"""The request that the controller sends to a host for each step, and the host's reply."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..._core.codec import Data
from ..._core.errors import KubeError, Problem, ReplanError
from ..model.facts import HostFacts
from ..model.step import DnsQuery, Step
from ..system.lease import LeaseHolder, StalePlanError


@dataclass(frozen=True)
class Request:
    step: Step
    cluster: str
    distribution: str
    timeout: int
    # This run, if it holds the hosts' leases, and when the lease was written that it last saw on this host.
    lease: LeaseHolder | None = None
    seen_lease: float | None = None
    # Where the controller has put the step's files on the host, by name, and where it will fetch an archive from.
    uploads: Mapping[str, str] = field(default_factory=dict)
    download: str = ""
    # Whether a long wait returns to the controller, which shows what it is for and sends the step again.
    shows_progress: bool = False


@dataclass(frozen=True)
class Learned:
    """What a step has found out for later steps of the run."""

    version: str = ""
    # Only the distribution knows its keys. The secret is under "token".
    join_token: Data = field(default_factory=dict, repr=False)
    # The files that were issued for each node, by its name.
    certificates: Mapping[str, Mapping[str, str]] = field(default_factory=dict, repr=False)
    dns: DnsQuery | None = None
    paths_with_data: tuple[str, ...] | None = None
    # The archive that was written, as results show it.
    snapshot: Data | None = None
    # When each snapshot that the distribution took by itself was modified, by name, and the one that was sent.
    own_snapshots: Mapping[str, float] = field(default_factory=dict)
    sent_snapshot: str = ""
    # The tokens that may open those.
    tokens: tuple[str, ...] = field(default=(), repr=False)


@dataclass
class Reply:
    """What came of a step. A failure is a reply too: the controller decides what it means for the other hosts."""

    changed: bool = False
    warnings: list[Problem] = field(default_factory=list)
    learned: Learned | None = None
    # When the host booted and when its node started, if the step has awaited that.
    start: tuple[float, float] | None = None
    # From the step that gathers facts: those, and the lease of the run that last worked on the host.
    facts: HostFacts | None = field(default=None, repr=False)
    lease: LeaseHolder | None = None
    # It may quote a secret until the controller has removed those.
    failure: str = field(default="", repr=False)
    problems: tuple[Problem, ...] = ()
    # The plan could not know what the step found, so a new one may succeed.
    replan: bool = False
    lease_lost: bool = False
    unreachable: bool = False
    # A line of progress. The step is unfinished, and must be sent again.
    waiting: str = ""

    def fail(self, error: KubeError | OSError) -> None:
        if isinstance(error, KubeError):
            self.failure, self.problems = str(error), tuple(error.problems)
        else:
            self.failure = f"{error.filename or 'A file'} cannot be used: {error.strerror or error}."
        self.lease_lost = isinstance(error, StalePlanError)
        self.replan = self.lease_lost or isinstance(error, ReplanError)
