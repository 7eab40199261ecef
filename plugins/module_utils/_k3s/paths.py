"""Where k3s keeps its files on a node."""

from __future__ import annotations

RANCHER = "/etc/rancher"
CONFIG_FOLDER = f"{RANCHER}/k3s"
CONFIG = f"{CONFIG_FOLDER}/config.yaml"
REGISTRIES = f"{CONFIG_FOLDER}/registries.yaml"
# Our folder for the certificates and keys that registries.yaml names.
REGISTRY_FILES = f"{CONFIG_FOLDER}/registries.d"
NODE_PASSWORD = f"{RANCHER}/node/password"
DEFAULT_DATA = "/var/lib/rancher/k3s"


class DataFolder:
    """The paths below k3s's data-dir."""

    def __init__(self, root: str = DEFAULT_DATA) -> None:
        self.root = root
        self.token = f"{root}/server/token"
        self.passwords = f"{root}/server/cred/passwd"
        self.encryption_config = f"{root}/server/cred/encryption-config.json"
        self.encryption_state = f"{root}/server/cred/encryption-state.json"
        self.server_ca = f"{root}/server/tls/server-ca.crt"
        self.etcd_tls = f"{root}/server/tls/etcd"
        self.database = f"{root}/server/db"
        self.sqlite = f"{self.database}/state.db"
        # This, and not etcd's folder, shows that a server runs on etcd: releases until March 2026 keep a member's
        # name in that folder on SQLite too.
        self.etcd_wal = f"{self.database}/etcd/member/wal"
        # k3s writes it when it finds that its member was removed from etcd.
        self.tombstone = f"{self.database}/etcd/tombstone"
        self.containerd_log = f"{root}/agent/containerd/containerd.log"
