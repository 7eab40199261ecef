"""Node passwords: the file on the node, and the Secret that ties a name to it."""

from __future__ import annotations

import base64
import hashlib
import secrets
from pathlib import Path

from .runtime import write

SECRETS = "/api/v1/namespaces/kube-system/secrets"


def own():
    file = Path("/etc/rancher/node/password")
    if not file.exists():
        write(file, f"{secrets.token_hex(16)}\n")
    return file.read_text().strip()


def digest(password, salt):
    key = hashlib.scrypt(password.encode(), salt=bytes.fromhex(salt), n=2**10, r=8, p=1)
    return f"$1:{salt}:10:8:1:{base64.b64encode(key).decode().rstrip('=')}"


def verify(api, node, password):
    """The first password seen for a name is the right one from then on."""
    name = f"{node}.node-password.k3s"
    secret = api.find(f"{SECRETS}/{name}")
    if secret is None:
        content = {"hash": digest(password, secrets.token_hex(8))}
        api.call("POST", SECRETS, {"metadata": {"name": name}, "immutable": True, "stringData": content})
        return True
    stored = base64.b64decode(secret["data"]["hash"]).decode()
    return stored == digest(password, stored.split(":")[1])


def forget(api, node):
    api.find(f"{SECRETS}/{node}.node-password.k3s", "DELETE")
