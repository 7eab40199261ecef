"""Clients for a supervisor and for the Kubernetes API."""

from __future__ import annotations

import base64
import http.client
import json
import ssl
import threading
from contextlib import contextmanager
from urllib.parse import urlsplit

from . import pki
from .runtime import FatalError, RetryError, background, every, retry

MERGE = "application/merge-patch+json"


class StatusError(RetryError):
    def __init__(self, url, response):
        self.status = response.status
        self.text = response.read().decode(errors="replace")
        try:
            self.text = json.loads(self.text)["message"]
        except (ValueError, KeyError, TypeError):
            self.text = self.text.strip()
        super().__init__(f"{url}: {response.status} {response.reason}: {self.text}")


class Client:
    def __init__(self, url, authority=None, stem=None, headers=None):
        """`authority` is PEM text; without it the server is not verified. `stem` names a certificate and key."""
        self.url = url.rstrip("/")
        self.headers = headers or {}
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if authority:
            self.context.load_verify_locations(cadata=authority)
        else:
            self.context.check_hostname = False
            self.context.verify_mode = ssl.CERT_NONE
        if stem:
            self.context.load_cert_chain(f"{stem}.crt", f"{stem}.key")

    @contextmanager
    def open(self, method, path, body=None, headers=None, timeout=10):
        target = urlsplit(self.url)
        if target.scheme == "https":
            connection = http.client.HTTPSConnection(target.netloc, timeout=timeout, context=self.context)
        else:
            connection = http.client.HTTPConnection(target.netloc, timeout=timeout)
        try:
            payload = None if body is None else json.dumps(body, default=str).encode()
            connection.request(method, path, payload, self.headers | (headers or {}))
            response = connection.getresponse()
            if response.status >= 300:
                raise StatusError(self.url + path, response)
            yield response
        except (OSError, http.client.HTTPException) as error:
            raise RetryError(f"{self.url}{path}: {error}") from None
        finally:
            connection.close()

    def text(self, path, headers=None):
        with self.open("GET", path, headers=headers) as response:
            return response.read().decode()

    def call(self, method, path, body=None, content_type="application/json", timeout=10):
        with self.open(method, path, body, {"Content-Type": content_type}, timeout) as response:
            return json.load(response)

    def find(self, path, method="GET"):
        """The object, or None if there is none."""
        try:
            return self.call(method, path)
        except StatusError as error:
            if error.status != 404:
                raise
            return None

    def amend(self, path, current, change):
        """Merge a change into an object, unless it has changed since it was read."""
        metadata = change.get("metadata", {}) | {"resourceVersion": current["metadata"]["resourceVersion"]}
        return self.call("PATCH", path, change | {"metadata": metadata}, MERGE)


def supervisor_client(url, token, user):
    """Trust a server as k3s does: by the hash in the token, or on first sight."""
    expected, named_user, password = pki.split_token(token)
    if not url.startswith("https://"):
        raise FatalError(f"only https:// URLs are supported, invalid scheme: {url}")
    try:
        authority = Client(url).text("/cacerts")
        Client(url, authority).text("/cacerts")
    except RetryError as error:
        raise RetryError(f"failed to get CA certs: {error}") from None
    actual = pki.fingerprint(authority.encode())
    if expected and expected != actual:
        raise RetryError(f"token CA hash does not match the Cluster CA certificate hash: {expected} != {actual}")
    credentials = base64.b64encode(f"{named_user or user}:{password}".encode()).decode()
    return Client(url, authority, headers={"Authorization": f"Basic {credentials}"})


def follow_nodes(api, *handlers):
    """Call each handler with all Nodes when one changes, and every few seconds besides."""
    latest = []
    wakers = [threading.Event() for _ in handlers]

    def publish(nodes):
        latest[:] = [list(nodes.values())]
        for waker in wakers:
            waker.set()

    def watch():
        listing = api.call("GET", "/api/v1/nodes")
        nodes = {node["metadata"]["name"]: node for node in listing["items"]}
        publish(nodes)
        query = f"watch=1&timeoutSeconds=30&resourceVersion={listing['metadata']['resourceVersion']}"
        with api.open("GET", f"/api/v1/nodes?{query}", timeout=35) as response:
            for event in map(json.loads, response):
                if event["type"] == "ERROR":
                    return
                nodes[event["object"]["metadata"]["name"]] = event["object"]
                if event["type"] == "DELETED":
                    del nodes[event["object"]["metadata"]["name"]]
                publish(nodes)

    def serve(handler, waker):
        waker.wait()
        while True:
            waker.clear()
            retry(f"Failed to {handler.__name__.replace('_', ' ')}", lambda: handler(latest[0]), pause=1)
            waker.wait(3)

    background(every, 0.1, "Failed to watch nodes", watch)
    for handler, waker in zip(handlers, wakers):
        background(serve, handler, waker)


def internal_address(node):
    addresses = node.get("status", {}).get("addresses", [])
    return next((entry["address"] for entry in addresses if entry["type"] == "InternalIP"), None)
