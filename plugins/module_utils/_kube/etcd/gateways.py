"""Ways to reach etcd's JSON gateway."""

from __future__ import annotations

import http.client
import json
import ssl
from abc import ABC, abstractmethod
from typing import Any
from urllib.parse import urlsplit

from ..._core.deadline import Deadline, NotYetError
from ..._core.errors import KubeError

Reply = dict[str, Any]

_GRPC_CODES = range(1, 17)
_UNAVAILABLE = 14
_RETRYABLE = ("in sync with leader", "not leader", "unhealthy cluster", "no leader", "leader changed", "timed out")


class EtcdError(KubeError):
    """etcd rejected a request, or what answered is not etcd."""


class RetryableEtcdError(EtcdError, NotYetError):
    """etcd did not answer, or rejected a request that may succeed later."""


class Gateway(ABC):
    """The JSON gateway of one member. Subclasses say how a request gets there."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def send(self, path: str, body: bytes, deadline: Deadline) -> str:
        """Returns the reply's text whatever its status, and raises RetryableEtcdError if there is none."""

    def members_without_quorum(self, deadline: Deadline) -> list[Reply] | None:  # noqa: ARG002
        """Returns the member list from the peer port, or None if this gateway cannot reach that.

        etcd opens its client port only once it has had a quorum.
        """
        return None

    def status(self, deadline: Deadline) -> Reply:
        reply = self.post("/v3/maintenance/status", {}, deadline)
        if not isinstance(reply.get("header"), dict) or "cluster_id" not in reply["header"]:
            raise self._not_etcd(json.dumps(reply))
        return reply

    def members(self, deadline: Deadline) -> list[Reply]:
        reply = self.post("/v3/cluster/member/list", {}, deadline)
        if not isinstance(reply.get("members"), list):
            raise self._not_etcd(json.dumps(reply))
        return list(reply["members"])

    def post(self, path: str, body: Reply, deadline: Deadline) -> Reply:
        text = self.send(path, json.dumps(body).encode(), deadline)
        try:
            reply = dict(json.loads(text))
        except (ValueError, TypeError) as error:
            raise self._not_etcd(text) from error
        if "code" not in reply:
            return reply
        if reply["code"] not in _GRPC_CODES or not isinstance(reply.get("message", ""), str):
            raise self._not_etcd(text)
        raise etcd_error(reply.get("message", ""), retryable=reply["code"] == _UNAVAILABLE)

    def peer_listing(self, text: str) -> list[Reply]:
        """Parses the reply to /members on a peer port, which is null until the member begins to replay its log."""
        try:
            return list(json.loads(text) or ())
        except (ValueError, TypeError) as error:
            raise RetryableEtcdError(f"{self.name} got no member list from etcd's peer port") from error

    def _not_etcd(self, text: str) -> EtcdError:
        return EtcdError(f"{self.name} is not etcd's JSON gateway, or it is off: {text.strip()[:200]!r}")


def etcd_error(message: str, *, retryable: bool = False) -> EtcdError:
    """Returns the error for a message from etcd, which is retryable if the message or the caller says so."""
    retryable = retryable or any(text in message for text in _RETRYABLE)
    return (RetryableEtcdError if retryable else EtcdError)(f"etcd said: {message.removeprefix('etcdserver: ')}")


class HttpGateway(Gateway):
    """A gateway that the machine running the task can dial directly."""

    def __init__(self, url: str, context: ssl.SSLContext) -> None:
        super().__init__(url)
        self._context = context

    def send(self, path: str, body: bytes, deadline: Deadline) -> str:
        return self.request("POST", path, body, deadline)

    def request(self, method: str, path: str, body: bytes | None, deadline: Deadline) -> str:
        url, seconds = urlsplit(self.name), deadline.remaining + 1

        def request() -> str:
            connection = (
                http.client.HTTPSConnection(url.netloc, timeout=seconds, context=self._context)
                if url.scheme == "https"
                else http.client.HTTPConnection(url.netloc, timeout=seconds)
            )
            try:
                connection.request(method, path, body, {"Content-Type": "application/json"})
                return connection.getresponse().read().decode(errors="replace")
            finally:
                connection.close()

        try:
            return deadline.call(request, self.name)
        except (OSError, http.client.HTTPException) as error:
            raise RetryableEtcdError(f"{self.name} does not answer: {error}") from error


def tls_context(ca_cert: str | None, client_cert: str | None, client_key: str | None) -> ssl.SSLContext:
    # Not the default context, whose strict mode rejects the certificates of many working clusters.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    file = ca_cert
    try:
        if ca_cert:
            context.load_verify_locations(ca_cert)
        else:
            context.load_default_certs()
        if client_cert:
            file = f"{client_cert} with {client_key or 'no key'}"
            # An empty password, or OpenSSL would ask the terminal for one and wait.
            context.load_cert_chain(client_cert, client_key, password=lambda: b"")
    except OSError as error:
        raise KubeError(f"The certificate {file} cannot be loaded: {error}") from error
    return context
