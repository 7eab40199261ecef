"""An etcd outside the cluster, as `datastore-endpoint` names it. k3s hands its URLs to the API server."""

from __future__ import annotations

import time
from pathlib import Path

from .etcd import Gateway
from .runtime import FatalError, RetryError

PATIENCE = 10
FILES = ("cafile", "certfile", "keyfile")


def connect(options):
    """Return a client of the first endpoint that answers. A server that cannot read its keys there ends."""
    urls = options["datastore-endpoint"].split(",")
    if not all(url.startswith(("http://", "https://")) for url in urls):
        raise FatalError("the k3s stand-in implements --datastore-endpoint only for etcd")
    authority, certificate, key = (options[f"datastore-{name}"] for name in FILES)
    try:
        gateways = [Gateway(url, Path(authority).read_text() if authority else None) for url in urls]
        for gateway in gateways if certificate else ():
            gateway.context.load_cert_chain(certificate, key)
    except OSError as error:
        raise FatalError(f"starting kubernetes: preparing server: {error}") from None
    end = time.monotonic() + PATIENCE
    while time.monotonic() < end:
        for gateway in gateways:
            try:
                gateway.members()
            except RetryError:
                time.sleep(0.5)
            else:
                return gateway
    raise FatalError("starting kubernetes: preparing server: context deadline exceeded")


def api_server_settings(options):
    files = {f"etcd-{name}": options[f"datastore-{name}"] for name in FILES if options[f"datastore-{name}"]}
    return {"etcd-servers": options["datastore-endpoint"]} | files
