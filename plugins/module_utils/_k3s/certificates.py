"""The certificates that k3s makes, by the names of their files without `.crt`.

They are listed, not searched for, since k3s never renews the files that older releases have left.
"""

from __future__ import annotations

# Below server/tls.
CAS = ("server-ca", "client-ca", "request-header-ca", "etcd/server-ca", "etcd/peer-ca")
SERVER_LEAVES = (
    *("serving-kube-apiserver", "client-kube-apiserver", "client-admin", "client-controller", "client-scheduler"),
    *("client-auth-proxy", "etcd/client", "etcd/server-client", "etcd/peer-server-client"),
)
# Below agent, on servers too.
KUBELET_LEAVES = ("client-kubelet", "serving-kubelet")
