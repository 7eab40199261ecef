"""Reads and renews a node's certificates, and fetches the one that a port serves."""

from __future__ import annotations

import socket
import ssl
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ....._core.deadline import Deadline
from ....._model.certificates import Certificate, parse_certificate
from ....system.host import Host
from .. import layout
from ..layout import CERTS, COMMAND, COMMON

_HANDSHAKE_SECONDS = 3


def served_by(address: str, port: int, deadline: Deadline, pair: tuple[str, str] | None = None) -> bytes:
    """Returns the certificate that answers there, unverified, or nothing.

    `pair` is the client's certificate and key.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    seconds = max(0.1, deadline.within(_HANDSHAKE_SECONDS).remaining)
    try:
        if pair:
            context.load_cert_chain(*pair)
        with socket.create_connection((address, port), seconds) as plain, context.wrap_socket(plain) as secured:
            return secured.getpeercert(binary_form=True) or b""
    except OSError:
        return b""


# These last a year. The others last ten, and are made only all together.
_SINGLY = ("server", "front-proxy-client")
_OF_A_WORKER = ("kubelet", "proxy")
_OF_A_CONTROL_PLANE = (*_SINGLY, *_OF_A_WORKER, "client", "controller", "scheduler", "apiserver-kubelet-client")


def read_all(host: Host) -> tuple[Certificate, ...]:
    """Returns the node's certificates, with those of its CAs."""
    worker = layout.is_worker(host)
    authorities = {"ca": "ca.remote"} if worker else {"ca": "ca", "front-proxy-ca": "front-proxy-ca"}
    stems = {**authorities, **{name: name for name in (_OF_A_WORKER if worker else _OF_A_CONTROL_PLANE)}}
    found = (
        parse_certificate(name, host.read(f"{CERTS}/{stem}.crt") or "", is_ca=name in authorities)
        for name, stem in stems.items()
    )
    return tuple(filter(None, found))


def renew(host: Host, names: Sequence[str], deadline: Deadline) -> None:
    if not set(names).issubset(_SINGLY):
        issue_all(host, host.read(f"{CERTS}/ca.crt") or "", host.read(f"{CERTS}/ca.key") or "", deadline)
    for name in (name for name in names if name in _SINGLY):
        host.run([COMMAND, "refresh-certs", "-e", f"{name}.crt"], deadline)


def issue_all(host: Host, certificate: str, key: str, deadline: Deadline) -> None:
    """Issues the certificates of the API and of all its clients anew, under this CA."""
    with tempfile.TemporaryDirectory(dir=host.path(COMMON)) as folder:
        Path(folder, "ca.crt").write_text(certificate)
        Path(folder, "ca.key").write_text(key)
        host.run([COMMAND, "refresh-certs", folder], deadline)
