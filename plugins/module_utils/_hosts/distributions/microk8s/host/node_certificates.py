"""Issues the certificates of a node's kubelet and kube-proxy on a control plane, and puts them in place on the node.

MicroK8s gives them to a worker only in a join, which would also replace its kubelet's flags and its control planes.
"""

from __future__ import annotations

import base64
import re
import secrets
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from ....._core.deadline import Deadline
from ....._core.errors import KubeError
from ....._core.names import is_address, is_dns_name
from ....system.host import Host
from ..layout import CERTS, DATA
from . import credentials

# As long as those of a join.
_DAYS = "3650"
_LEAF = "basicConstraints = critical, CA:FALSE\nkeyUsage = critical, digitalSignature, keyEncipherment\n"


def issue(host: Host, node: str, addresses: Sequence[str], deadline: Deadline) -> dict[str, str]:
    """Returns the certificates and their new keys, by file name."""
    # They come from the node's host, and a slash or a comma would add to what is signed.
    if not is_dns_name(node) or not all(map(is_address, addresses)):
        raise KubeError(f"No certificate can name the node {node} at {', '.join(addresses)}.")
    names = ", ".join((f"DNS:{node}", *(f"IP:{address}" for address in addresses)))
    wanted = {
        # The API server checks this one too, when it asks the kubelet for logs.
        "kubelet": (f"/CN=system:node:{node}/O=system:nodes", f"clientAuth, serverAuth\nsubjectAltName = {names}"),
        "proxy": ("/CN=system:kube-proxy", "clientAuth"),
    }
    ca, ca_key = (str(host.path(credentials.intact(host, f"{CERTS}/ca.{part}"))) for part in ("crt", "key"))
    files = {}
    with tempfile.TemporaryDirectory() as folder:
        key, extensions = Path(folder, "key"), Path(folder, "extensions")
        for name, (subject, uses) in wanted.items():
            extensions.write_text(f"{_LEAF}extendedKeyUsage = {uses}\n")
            ask = ["openssl", "req", "-new", "-newkey", "rsa:2048", "-nodes", "-keyout", str(key), "-subj", subject]
            sign = ["openssl", "x509", "-req", "-sha256", "-CA", ca, "-CAkey", ca_key, "-days", _DAYS]
            sign += ["-set_serial", str(secrets.randbits(127) + 1), "-extfile", str(extensions)]
            files[f"{name}.crt"] = host.run(sign, deadline, host.run(ask, deadline).stdout).text.strip() + "\n"
            files[f"{name}.key"] = key.read_text()
    return files


def install(host: Host, files: Mapping[str, str]) -> None:
    """Writes the files, and their copies in the kubeconfigs.

    Each certificate comes after its key and its kubeconfig, so that a run that is cut short still finds the old one.
    """
    for name in ("proxy", "kubelet"):
        path = f"{DATA}/credentials/{name}.config"
        config = host.read(path) or ""
        for field, part in (("certificate", "crt"), ("key", "key")):
            encoded = base64.b64encode(files[f"{name}.{part}"].encode()).decode()
            config = re.sub(rf"(client-{field}-data:\s*)\S+", rf"\g<1>{encoded}", config)
        host.write(path, config, None)
        for part in ("key", "crt"):
            host.write(f"{CERTS}/{name}.{part}", files[f"{name}.{part}"], None)
