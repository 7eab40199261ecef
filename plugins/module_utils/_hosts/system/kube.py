"""A client of the Kubernetes API for a node's own host, which uses a kubeconfig that the distribution wrote."""

from __future__ import annotations

import base64
import http.client
import json
import os
import re
import ssl
from functools import cached_property
from http import HTTPStatus
from urllib.parse import urlsplit

from ..._core.deadline import Deadline
from ..._kube.api import Kube, Object, api_error, checked_reply
from .host import Host


class HostKube(Kube):
    """Sends API requests with the standard library alone.

    Hosts have no YAML parser. None is needed, since such a kubeconfig has one cluster and one user, and each value is
    on a line of its own.
    """

    def __init__(self, host: Host, kubeconfig: str) -> None:
        self._host = host
        self._path = kubeconfig

    def send(self, method: str, path: str, body: Object | None, deadline: Deadline) -> str:
        def request() -> tuple[int, bytes]:
            address, context, headers = self._access
            connection = http.client.HTTPSConnection(address, timeout=deadline.remaining + 1, context=context)
            try:
                connection.request(method, path, json.dumps(body) if body else None, headers)
                reply = connection.getresponse()
                return reply.status, reply.read()
            finally:
                connection.close()

        try:
            status, content = deadline.call(request, "the API")
            if status == HTTPStatus.UNAUTHORIZED:
                # The credentials may have been renewed since they were read.
                vars(self).pop("_access", None)
            return checked_reply(status, content)
        except (OSError, ValueError, http.client.HTTPException) as error:
            # A node that is starting writes its credentials anew.
            vars(self).pop("_access", None)
            raise api_error("", f"the API does not answer ({error})") from error

    @cached_property
    def _access(self) -> tuple[str, ssl.SSLContext, dict[str, str]]:
        values = dict(re.findall(r"""(?m)^[ -]*([a-z-]+): +["']?([^"'\n]+?)["']? *$""", self._read(self._path)))

        def pem(key: str) -> str:
            if f"{key}-data" in values:
                return base64.b64decode(values[f"{key}-data"]).decode()
            return self._read(values[key]) if key in values else ""

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(cadata=pem("certificate-authority"))
        headers = {"Content-Type": "application/json"}
        if "token" in values:
            headers["Authorization"] = f"Bearer {values['token']}"
        else:
            # OpenSSL reads keys only from files, and this one is on no disk.
            with os.fdopen(os.memfd_create("client"), "w") as file:
                file.write(f"{pem('client-certificate')}\n{pem('client-key')}")
                file.flush()
                context.load_cert_chain(f"/proc/self/fd/{file.fileno()}")
        return urlsplit(values.get("server", "")).netloc, context, headers

    def _read(self, path: str) -> str:
        text = self._host.read(path)
        if not text:
            raise FileNotFoundError(f"{path} has not been written")
        return text
