"""What the clients of etcd, dqlite and SQLite have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from .._core.deadline import Deadline, NotYetError
from .._model.datastore import Datastore, Member


class DatastoreClient(ABC):
    """Observes a cluster's datastore and removes its members."""

    # What messages call the datastore.
    name: ClassVar[str]
    # Why members did not answer the last observation, for messages. Empty if they all did.
    last_error = ""

    @abstractmethod
    def observe(self, deadline: Deadline) -> Datastore:
        """Returns the members and their health as they are now. It has no members if nothing answers."""

    @abstractmethod
    def observe_when_stable(self, deadline: Deadline, *, all_voters: bool = False) -> Datastore:
        """Observes the datastore until it has quorum, or with `all_voters` until every voter is healthy.

        It waits only for as long as an election or a member's start takes, and then returns what it last saw.
        """

    @abstractmethod
    def transfer_leadership(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        """Moves leadership to another voter if this member is the leader. `store` is the last observation."""

    def remove(self, find: Callable[[Datastore], Member | None], deadline: Deadline) -> None:
        """Removes the member that `find` picks, if there is one, and refuses if that would cost quorum.

        Only the member list says when it is done, since a request that timed out may still have worked.
        """

        # A host that only observes would have to compile it.
        from .._model.policy import check_quorum, check_removal

        def remove() -> None:
            store = self.observe_when_stable(deadline)
            check_quorum(store, "remove the member")
            member = find(store)
            if member is not None:
                check_removal(store, member)
                self._request_removal(store, member, deadline)
                raise NotYetError(f"{member} is still listed")

        deadline.poll(remove, f"{self.name} to remove the member", 0.2)

    @abstractmethod
    def _request_removal(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        """Asks once for the member's removal, and raises NotYetError if asking again may help."""
