"""A client of k3s's embedded etcd for one of its servers."""

from __future__ import annotations

import http.client
import ssl
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from ....._core.deadline import Deadline, attempt, in_parallel
from ....._core.errors import KubeError
from ....._k3s.etcd import GATEWAY, PEER, Listener, node_of_member
from ....._kube.etcd import snapshot as etcd_snapshot
from ....._kube.etcd.client import Etcd
from ....._kube.etcd.gateways import HttpGateway, Reply, tls_context
from ....._model.datastore import Datastore, Member

_PEER_SECONDS = 3


class _Loopback(HttpGateway):
    def __init__(self, context: ssl.SSLContext, peers: ssl.SSLContext) -> None:
        super().__init__(f"https://{GATEWAY.address}", context)
        self._peers = peers

    def members_without_quorum(self, deadline: Deadline) -> list[Reply]:
        return self.listed_by(f"https://{PEER.address}", deadline)

    def listed_by(self, peer_url: str, deadline: Deadline) -> list[Reply]:
        return self.peer_listing(HttpGateway(peer_url, self._peers).request("GET", "/members", None, deadline))


class EmbeddedEtcd(Etcd):
    """Asks this server's own member.

    Gateways listen only on loopback, so other members are asked on their peer ports.
    """

    def __init__(self, tls_folder: str) -> None:
        super().__init__((), node_of_member)
        self._tls_folder = tls_folder

    def _context(self, listener: Listener) -> ssl.SSLContext:
        return tls_context(*listener.tls_files(self._tls_folder))

    def snapshot(self, target: Path, deadline: Deadline) -> None:
        context = self._context(GATEWAY)
        connection = http.client.HTTPSConnection(GATEWAY.address, timeout=deadline.remaining + 1, context=context)

        def request(take: Callable[[bytes], object]) -> None:
            with closing(connection):
                connection.request("POST", etcd_snapshot.PATH, b"{}")
                for line in connection.getresponse():
                    take(line)

        try:
            deadline.call(lambda: etcd_snapshot.save(request, target), "etcd's snapshot")
        except (OSError, http.client.HTTPException) as error:
            raise KubeError(f"etcd's snapshot cannot be taken: {error}") from error

    def observe(self, deadline: Deadline) -> Datastore:
        try:
            gateway = _Loopback(self._context(GATEWAY), self._context(PEER))
        except KubeError as error:
            self.last_error = str(error)
            return Datastore()
        self._gateways = [gateway]
        store = super().observe(deadline)
        # Only a member that follows a leader can vouch for the others.
        led = any(member.healthy for member in store.members)

        def checked(member: Member) -> Member:
            if member.healthy or member.leaderless or not member.peer_urls:
                return member
            listed = attempt(lambda: gateway.listed_by(member.peer_urls[0], deadline.within(_PEER_SECONDS)))
            answers = any(entry.get("id") == member.id for entry in listed or ())
            return replace(member, healthy=answers and led, leaderless=answers and not led)

        return replace(store, members=tuple(in_parallel(checked, store.members)))
