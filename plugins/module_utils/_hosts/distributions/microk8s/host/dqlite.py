"""Lists and removes dqlite's members, with the client that the snap brings."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from ....._core.commands import last_lines
from ....._core.deadline import Deadline, NotYetError, attempt, in_parallel
from ....._core.errors import DeadlineError
from ....._kube.api import Kube
from ....._kube.datastore_client import DatastoreClient
from ....._kube.nodes import NODES
from ....._model.certificates import der
from ....._model.datastore import DQLITE, Datastore, Member
from ....._model.policy import FEWEST_VOTERS_FOR_ROLLING
from ....system.host import Host
from ..layout import DB, DQLITE_PORT, SNAP
from . import certificates

# Without a leader the client tries for ever.
_CALL_SECONDS = 4
_CHANGE_SECONDS = 20
_ELECTION_SECONDS = 20
# The leader hands out votes every 30 seconds.
_PROMOTION_SECONDS = 45
_VOTER, _SPARE = 0, 2


def parse_entries(text: str) -> list[dict[str, str]]:
    """Returns the members in cluster.yaml, which is a list of flat mappings, or the one in info.yaml."""
    found = (dict(re.findall(r"""(\w+): *["']?([^\s"']+)""", part)) for part in re.split(r"(?m)^- ", text))
    return [entry for entry in found if "Address" in entry and entry.get("ID", "").isdigit()]


def own_address(host: Host) -> str:
    """Returns the address of this node's dqlite, or "" if it is on loopback, as it is until the first join."""
    addresses = (_address(entry["Address"]) for entry in parse_entries(host.read(f"{DB}/info.yaml") or ""))
    return next((address for address in addresses if not address.startswith("127.")), "")


class Dqlite(DatastoreClient):
    name = "dqlite"

    def __init__(self, host: Host, kube: Kube, own_name: str) -> None:
        self._host = host
        self._kube = kube
        self._own_name = own_name

    def observe(self, deadline: Deadline) -> Datastore:
        """Returns the members. Without a leader they come from cluster.yaml, and none counts as healthy."""
        cached = parse_entries(self._host.read(f"{DB}/cluster.yaml") or "")
        answering = self._probe(cached, deadline)
        servers = [endpoint for endpoint, answers in answering.items() if answers]
        try:
            listing, leader = in_parallel(
                lambda command: self._ask(servers, command, deadline.within(_CALL_SECONDS)), (".cluster", ".leader")
            )
            entries, self.last_error = json.loads(listing), ""
            answering.update(self._probe([entry for entry in entries if entry["Address"] not in answering], deadline))
        except (NotYetError, ValueError) as error:
            entries, leader, self.last_error = cached, "", str(error)
        nodes = self._node_names(deadline) if leader and len(entries) > 1 else {}
        nodes[own_address(self._host) or "127.0.0.1"] = self._own_name
        return Datastore(tuple(_member(entry, leader, nodes, answering) for entry in entries), type=DQLITE)

    def observe_when_stable(self, deadline: Deadline, *, all_voters: bool = False) -> Datastore:
        """Returns the members after waiting for an election.

        With `all_voters`, it also waits for a member that has just started or is about to get a vote.
        """
        seen = Datastore(type=DQLITE)
        electing, promoting = deadline.within(_ELECTION_SECONDS), deadline.within(_PROMOTION_SECONDS)

        def check() -> None:
            nonlocal seen
            store = self.observe(deadline)
            # An observation that the deadline cut short says nothing about dqlite.
            seen = store if deadline.remaining else seen
            if electing.remaining and (not store.quorum or (all_voters and store.healthy_voters != store.voters)):
                raise NotYetError("no quorum")
            healthy = sum(member.healthy for member in store.members)
            if all_voters and len(store.healthy_voters) < FEWEST_VOTERS_FOR_ROLLING <= healthy:
                raise NotYetError("a member is due a vote")

        attempt(lambda: promoting.poll(check, "dqlite", 1))
        return seen

    def await_cached_members(self, deadline: Deadline) -> None:
        """Waits until cluster.yaml lists no member that has been removed, which takes up to 30 seconds.

        The cluster agent reads that file. It refuses an address that is in it, and sends a new node to its voters.
        """

        def check() -> None:
            cached = {entry["Address"] for entry in parse_entries(self._host.read(f"{DB}/cluster.yaml") or "")}
            removed = len(cached) > 1 and cached.difference(map(_endpoint, self.observe(deadline).members))
            if removed:
                raise NotYetError(f"it still lists {', '.join(sorted(removed))}")

        deadline.poll(check, "dqlite to update its cluster.yaml", 1)

    def transfer_leadership(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        """Does nothing. The client has no such command, and a member passes on its leadership as it stops."""

    def _request_removal(self, store: Datastore, member: Member, deadline: Deadline) -> None:
        servers = [_endpoint(other) for other in store.members if other.healthy]
        self._ask(servers, f".remove {_endpoint(member)}", deadline.within(_CHANGE_SECONDS))

    def _ask(self, servers: Sequence[str], command: str, deadline: Deadline) -> str:
        """Runs a command of the client against these servers, and returns its output.

        Give it only servers that answer: it tries them in turn, and can spend all its time on one that is switched off.
        """
        argv = [f"{SNAP}/bin/dqlite", "-s", ",".join(servers) or f"file://{DB}/cluster.yaml", "-c", f"{DB}/cluster.crt"]
        argv += ["-k", f"{DB}/cluster.key", "-f", "json", "k8s", command]
        try:
            done = self._host.run(argv, deadline, check=False)
        except DeadlineError as error:
            raise NotYetError("dqlite has no leader") from error
        if done.status:
            raise NotYetError(last_lines((done.stderr or done.text).partition("Usage:")[0], 1))
        return done.text.strip()

    def _node_names(self, deadline: Deadline) -> dict[str, str]:
        """Returns the names of the Nodes by address, since dqlite itself knows no names."""
        listing = attempt(lambda: self._kube.request_once("GET", NODES, deadline.within(_CALL_SECONDS))) or {}
        nodes = [(node["metadata"]["name"], node["status"].get("addresses", ())) for node in listing.get("items") or ()]
        return {entry["address"]: name for name, addresses in nodes for entry in addresses}

    def _probe(self, entries: Sequence[Mapping[str, Any]], deadline: Deadline) -> dict[str, bool]:
        endpoints = [str(entry["Address"]) for entry in entries]
        return dict(zip(endpoints, in_parallel(lambda endpoint: self._answers(endpoint, deadline), endpoints)))

    def _answers(self, endpoint: str, deadline: Deadline) -> bool:
        """Returns whether a member answers there. One of another cluster does not count, by its certificate."""
        pair = str(self._host.path(f"{DB}/cluster.crt")), str(self._host.path(f"{DB}/cluster.key"))
        served = certificates.served_by(
            _address(endpoint), urlsplit(f"//{endpoint}").port or DQLITE_PORT, deadline, pair
        )
        return bool(served) and served == der(self._host.read(f"{DB}/cluster.crt"))


def _member(entry: Mapping[str, Any], leader: str, nodes: Mapping[str, str], answering: Mapping[str, bool]) -> Member:
    endpoint = str(entry["Address"])
    node = nodes.get(_address(endpoint), "")
    return Member(
        id=int(entry["ID"]),
        name=node or endpoint,
        peer_urls=(f"{DQLITE}://{endpoint}",),
        node=node,
        learner=int(entry.get("Role", _VOTER)) != _VOTER,
        spare=int(entry.get("Role", _VOTER)) == _SPARE,
        leader=endpoint == leader,
        healthy=bool(leader) and (endpoint == leader or answering[endpoint]),
        leaderless=not leader and answering[endpoint],
    )


def _endpoint(member: Member) -> str:
    return urlsplit(member.peer_urls[0]).netloc


def _address(endpoint: str) -> str:
    return endpoint.rpartition(":")[0].strip("[]")
