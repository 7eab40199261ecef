"""The Kubernetes API as raw JSON, through a node's kubectl or curl, or through a kubeconfig."""

from __future__ import annotations

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from http import HTTPStatus
from typing import Any

from .._core.deadline import Deadline, NotYetError, in_parallel
from .._core.errors import KubeError

Object = dict[str, Any]

SYSTEM = "/api/v1/namespaces/kube-system"
SYSTEM_APPS = "/apis/apps/v1/namespaces/kube-system"
REQUEST_SECONDS = 15
_RETRYABLE = ("", "InternalError", "ServiceUnavailable", "Timeout", "ServerTimeout", "Conflict", "TooManyRequests")
# For replies that name no reason.
_REASONS: dict[int, str] = {
    HTTPStatus.UNAUTHORIZED: "Unauthorized",
    HTTPStatus.FORBIDDEN: "Forbidden",
    HTTPStatus.NOT_FOUND: "NotFound",
}


class ApiError(KubeError):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


class RetryableApiError(ApiError, NotYetError):
    """Worth trying again."""


def api_error(reason: str, message: str) -> ApiError:
    return (RetryableApiError if reason in _RETRYABLE else ApiError)(reason, message)


class Kube(ABC):
    # Whether `together` costs little more than one request.
    batches = False

    @abstractmethod
    def send(self, method: str, path: str, body: Object | None, deadline: Deadline) -> str:
        """One attempt; returns the reply's text."""

    def once(self, method: str, path: str, deadline: Deadline, body: Object | None = None) -> Object | None:
        """None if the object is not there or, for a POST, already is."""
        try:
            return dict(json.loads(self.send(method, path, body, deadline.within(REQUEST_SECONDS))))
        except ApiError as error:
            if error.reason == ("AlreadyExists" if method == "POST" else "NotFound"):
                return None
            raise

    def together(self, paths: Sequence[str], deadline: Deadline) -> list[Object | None]:
        """As `once` with GET, for several objects."""
        return in_parallel(lambda path: self.once("GET", path, deadline), paths)

    def get(self, path: str, deadline: Deadline) -> Object | None:
        return deadline.poll(lambda: self.once("GET", path, deadline), "the API")

    def items(self, path: str, deadline: Deadline) -> list[Object]:
        return list((self.get(path, deadline) or {}).get("items") or ())

    def create(self, path: str, body: Object, deadline: Deadline) -> None:
        deadline.poll(lambda: self.once("POST", path, deadline, body), "the API")

    def delete(self, path: str, deadline: Deadline) -> None:
        deadline.poll(lambda: self.once("DELETE", path, deadline), "the API")

    def update(self, path: str, edit: Callable[[Object], None], deadline: Deadline) -> bool:
        """Edits the object, again if somebody else wrote it meanwhile. False if there is no such object."""

        def attempt() -> bool:
            current = self.once("GET", path, deadline)
            if current is None:
                return False
            edited = deepcopy(current)
            edit(edited)
            return edited == current or self.once("PUT", path, deadline, edited) is not None

        return deadline.poll(attempt, f"the API to update {path}", 0.2)

    def check_ready(self, deadline: Deadline) -> None:
        try:
            self.send("GET", "/readyz", None, deadline.within(REQUEST_SECONDS))
        except ApiError as error:
            failed = ", ".join(re.findall(r"\[-\](\S+) failed", str(error)))
            raise NotYetError(f"the API is not ready ({failed or error})") from error


def checked_reply(code: int, content: bytes) -> str:
    text = content.decode(errors="replace")
    if code >= HTTPStatus.BAD_REQUEST:
        status = json.loads(text) if text.startswith("{") else {}
        raise api_error(status.get("reason") or _REASONS.get(code, ""), status.get("message") or text)
    return text
