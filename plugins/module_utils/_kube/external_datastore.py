"""A datastore outside the cluster. It has no members among the nodes, and only has to be within their reach."""

from __future__ import annotations

import socket
from collections.abc import Callable, Sequence

from .._core.deadline import Deadline, attempt, in_parallel
from .._core.errors import KubeError
from .._model.datastore import EXTERNAL, Datastore, Member
from .api import Kube
from .datastore_client import DatastoreClient

_READY_SECONDS = 3
# Long enough for a lost SYN to be sent twice more.
_CONNECT_SECONDS = 3.5


def why_unreachable(addresses: Sequence[str], deadline: Deadline) -> str:
    """Returns what went wrong at each HOST:PORT if none of them takes a connection, and otherwise nothing."""

    def connect(address: str) -> str:
        name, _colon, port = address.rpartition(":")
        try:
            socket.create_connection((name.strip("[]"), int(port)), _CONNECT_SECONDS).close()
        except (OSError, UnicodeError) as error:
            return str(getattr(error, "strerror", None) or "no answer").lower()
        return ""

    def failure(address: str) -> str:
        # Looking up a name has no timeout of its own.
        said = attempt(lambda: deadline.within(2 * _CONNECT_SECONDS).call(lambda: connect(address), address))
        return "no answer" if said is None else said

    failures = in_parallel(failure, addresses)
    # An address that had no time to answer is not known to be down.
    known = all(failures) and deadline.remaining
    return "; ".join(f"{address}: {said}" for address, said in zip(addresses, failures)) if known else ""


class ExternalDatastore(DatastoreClient):
    name = "the external datastore"

    def __init__(self, kube: Kube, addresses: Callable[[], Sequence[str]]) -> None:
        self._kube, self._addresses = kube, addresses

    def observe(self, deadline: Deadline) -> Datastore:
        """Connects only if the API is not ready, since MySQL bans a host that keeps connecting without a login."""
        try:
            self._kube.check_ready(deadline.within(_READY_SECONDS))
        except KubeError:
            self.last_error = why_unreachable(self._addresses(), deadline)
        else:
            self.last_error = ""
        return Datastore(type=EXTERNAL, unreachable=self.last_error)

    def observe_when_stable(self, deadline: Deadline, *, all_voters: bool = False) -> Datastore:  # noqa: ARG002
        return self.observe(deadline)

    def transfer_leadership(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        """Does nothing, since no node leads it."""

    def _request_removal(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        """Does nothing, since no node is its member."""
