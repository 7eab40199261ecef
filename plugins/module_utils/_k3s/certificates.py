"""The certificates that k3s makes, by the names of their files without `.crt`.

They are listed, not searched for, since k3s never renews the files that older releases have left.
"""

from __future__ import annotations

import re
from collections.abc import Collection

# Below server/tls.
CAS = ("server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca")
SERVER_LEAVES = (
    *("serving-kube-apiserver", "client-kube-apiserver", "client-admin", "client-controller", "client-scheduler"),
    *("client-auth-proxy", "etcd/client", "etcd/server-client", "etcd/peer-server-client"),
)
# The files that all servers share. k3s keeps them in its datastore too, and writes those that are gone at its start.
SHARED_KEYS = ("service.key", *(f"{name}.{part}" for name in CAS for part in ("crt", "key")))
# Below agent, on servers too.
KUBELET_LEAVES = ("client-kubelet", "serving-kubelet")
# k3s writes a kubeconfig of server/cred only together with its certificate, which is named after it but for these.
_LEAVES = {"api-server": "kube-apiserver", "cloud-controller": "k3s-cloud-controller"}


def with_related_files(paths: Collection[str], data: str) -> list[str]:
    """Adds the files that must be gone too, before k3s makes these again. `data` is its data folder."""
    tls, kubeconfig = f"{data}/server/tls", re.compile(rf"{re.escape(data)}/server/cred/(.*)\.kubeconfig")
    shared = [f"{tls}/{name}" for name in SHARED_KEYS]
    stems = [path[: -len(".crt")] for path in paths if path.endswith((".crt", ".key")) and path not in shared]
    names = [found[1] for found in map(kubeconfig.fullmatch, paths) if found]
    stems += [f"{tls}/client-{_LEAVES.get(name, name)}" for name in names]
    return sorted({*paths, *(f"{stem}.{part}" for stem in stems for part in ("crt", "key"))})
