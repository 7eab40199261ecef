"""The Kubernetes API from the machine that runs the task, through a kubeconfig."""

from __future__ import annotations

import json
from typing import Any

from .._core.deadline import Deadline
from .._core.errors import DeadlineError, KubeError
from .._core.packages import require
from .api import ApiError, Kube, Object, checked_reply


class RemoteKube(Kube):
    """A client that uses the `kubernetes` package for the kubeconfig's credentials and its connection."""

    def __init__(self, kubeconfig: str, context: str | None, deadline: Deadline) -> None:
        require("kubernetes")
        from kubernetes import client, config

        def load() -> Any:
            settings = client.Configuration()
            config.load_kube_config(kubeconfig, context, settings, persist_config=False)
            settings.retries = False
            current = config.list_kube_config_contexts(kubeconfig)[1]["name"] if context is None else context
            return client.ApiClient(settings), current

        try:
            self.client, self.context = deadline.call(load, f"the credentials of {kubeconfig}")
        except DeadlineError:
            raise
        except Exception as error:
            # A YAML error would quote the file, which holds keys.
            cause = str(error) if isinstance(error, (config.ConfigException, OSError)) else "it is not a kubeconfig"
            raise KubeError(f"The kubeconfig {kubeconfig} cannot be used: {cause}") from error
        self.url = str(self.client.configuration.host)

    def send(self, method: str, path: str, body: Object | None, deadline: Deadline) -> str:
        from urllib3.exceptions import HTTPError, SSLError

        def request() -> Any:
            headers = {"Content-Type": "application/json"}
            for auth in self.client.configuration.auth_settings().values():
                headers[auth["key"]] = auth["value"]
            pool = self.client.rest_client.pool_manager
            content = json.dumps(body) if body else None
            return pool.request(method, self.url + path, body=content, headers=headers, timeout=deadline.remaining + 1)

        try:
            reply = deadline.call(request, f"the API at {self.url}")
        except HTTPError as error:
            reason = "Untrusted" if isinstance(error, SSLError) and "CERTIFICATE" in str(error) else "Unreachable"
            raise ApiError(reason, f"The API at {self.url} does not answer: {error}") from error
        return checked_reply(reply.status, reply.data)
