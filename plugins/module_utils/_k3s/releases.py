"""The names of k3s's releases, looking one up in a channel, and downloading from its servers."""

from __future__ import annotations

import http.client
import re
from collections.abc import Callable
from http import HTTPStatus
from typing import IO, TypeVar
from urllib.error import HTTPError
from urllib.parse import quote, unquote

from .._core.deadline import Deadline, NotYetError
from .._core.errors import KubeError
from .._model.versions import numbers

T = TypeVar("T")
VERSION = re.compile(r"v[0-9]+\.[0-9]+\.[0-9]+(-rc[0-9]+)?\+k3s[0-9]+")
# Every release from this one on has etcd's gateway on port 2382.
OLDEST = (1, 29)
_FIRST_WITH_GATEWAY: dict[tuple[int, ...], tuple[int, ...]] = {(1, 27): (1, 27, 7), (1, 28): (1, 28, 3)}
RELEASES_URL = "https://github.com/k3s-io/k3s/releases/download"
CHANNELS_URL = "https://update.k3s.io/v1-release/channels"
_ATTEMPTS = 3
_IDLE_SECONDS = 30


def lacks_gateway(version: str) -> bool:
    """Returns whether a release is from before October 2023, when etcd's gateway got its port."""
    found = numbers(version)
    return bool(found) and found < _FIRST_WITH_GATEWAY.get(found[:2], (1, 26, 10))


def release_of_channel(channels_url: str, channel: str, deadline: Deadline, remedy: str = "") -> str:
    """Returns the release that a channel redirects to, such as v1.31.4+k3s1."""
    url = f"{channels_url}/{quote(channel)}"

    def location() -> str:
        try:
            open_download(url, follow_redirects="none").close()
        except HTTPError as error:
            if "Location" not in error.headers:
                raise
            return str(error.headers["Location"])
        return ""

    version = unquote(with_retries(location, url, deadline, remedy).rpartition("/")[2])
    if not VERSION.fullmatch(version):
        raise KubeError(f"{url} names no release. A channel is stable, latest, or a minor version such as v1.31.")
    return version


def open_download(url: str, follow_redirects: str = "safe") -> IO[bytes]:
    # Slow to import, and most steps download nothing.
    from ansible.module_utils.urls import open_url

    reply: IO[bytes] = open_url(url, timeout=_IDLE_SECONDS, follow_redirects=follow_redirects)
    return reply


def with_retries(request: Callable[[], T], url: str, deadline: Deadline, remedy: str) -> T:
    """Runs a download, and again after a network error or a server's error. `remedy` ends the failure's message."""
    cause = ""
    for _attempt in range(_ATTEMPTS):
        try:
            return deadline.call(request, url)
        except HTTPError as error:
            cause = f"it answers {error.code} {error.reason}"
            if error.code < HTTPStatus.INTERNAL_SERVER_ERROR:
                break
        except (OSError, http.client.HTTPException, NotYetError) as error:
            cause = str(getattr(error, "reason", error)).rstrip(".")
    raise KubeError(f"{url} cannot be downloaded: {cause}. {remedy}".rstrip())
