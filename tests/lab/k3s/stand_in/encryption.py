"""The two files of `secrets-encryption`: the API server's configuration, and the stage that it has reached."""

from __future__ import annotations

import base64
import hashlib
import json
import os

from .runtime import write

CONFIG, STATE = FILES = ("cred/encryption-config.json", "cred/encryption-state.json")


def new_key(name):
    return {"name": name, "secret": base64.b64encode(os.urandom(32)).decode()}


def read_keys(options):
    providers = json.loads((options.server_dir / CONFIG).read_text())["resources"][0]["providers"]
    return [key for provider in providers for key in provider.get("aescbc", {}).get("keys", [])]


def write_keys(options, keys):
    """The first key encrypts. Without one, Secrets are stored as they are."""
    providers = [*([{"aescbc": {"keys": keys}}] if keys else []), {"identity": {}}]
    config = {
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": providers}],
    }
    write(options.server_dir / CONFIG, json.dumps(config))


def state_at(options, stage):
    return f"{stage}-{hashlib.sha256((options.server_dir / CONFIG).read_bytes()).hexdigest()}"


def ensure_files(options):
    """A server with the setting and no configuration makes up a key, whatever the other servers have."""
    if not options["secrets-encryption"]:
        return
    config, state = (options.server_dir / name for name in FILES)
    is_new = not config.exists() or not config.stat().st_size
    if is_new:
        write_keys(options, [new_key("aescbckey")])
    if is_new or not state.exists():
        write(state, state_at(options, "start"))
