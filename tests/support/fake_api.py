"""A Kubernetes API that holds the objects that a test gives it."""

from __future__ import annotations

import json
from urllib.parse import urlsplit

from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube, api_error

_WITH_NAMES_LIKE_PLURALS = (
    *("configmaps", "deployments", "services", "serviceaccounts", "clusterroles", "clusterrolebindings"),
)


class Objects(Kube):
    """Objects by their paths. A list has all below its path, and any list of pods all pods; selectors are ignored."""

    def __init__(self, objects):
        self.objects, self.protected = dict(objects), set()
        # Is given the path of each write, and may raise the API's refusal.
        self.admit = None

    def send(self, method, path, body, _deadline):
        path, query = urlsplit(path)[2:4]
        if method != "GET" and self.admit:
            self.admit(path)
        if "dryRun" in query:
            return json.dumps(body)
        if path.endswith("/eviction"):
            method, path = "DELETE", path.removesuffix("/eviction")
            if path in self.protected:
                raise api_error("TooManyRequests", "Cannot evict pod as it would violate the pod's disruption budget.")
        if method == "POST":
            return json.dumps(self.objects.setdefault(f"{path}/{body['metadata']['name']}", body))
        if method == "PUT":
            self.objects[path] = body
        if path in self.objects:
            return json.dumps(self.objects.pop(path) if method == "DELETE" else self.objects[path])
        plural = path.rpartition("/")[2]
        if not plural.endswith("s") or path.split("/")[-2] in _WITH_NAMES_LIKE_PLURALS:
            raise api_error("NotFound", path)
        prefix = "/" if plural in ("pods", "daemonsets") else path
        listed = [item for at, item in self.objects.items() if at.startswith(prefix) and at.split("/")[-2] == plural]
        return json.dumps({"items": listed})

    def names(self, plural):
        return sorted(at.rpartition("/")[2] for at in self.objects if at.split("/")[-2] == plural)
