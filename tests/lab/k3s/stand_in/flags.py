"""The flags of k3s v1.31."""

from __future__ import annotations


def kinds(switches, texts, lists):
    return {name: kind for kind, names in ((bool, switches), (str, texts), (list, lists)) for name in names.split()}


AGENT = kinds(
    """alsologtostderr debug disable-default-registry-endpoint docker enable-pprof nonroot-devices prefer-bundled-bin
    protect-kernel-defaults rootless selinux with-node-id""",
    """bind-address config container-runtime-endpoint data-dir default-runtime flannel-cni-conf flannel-conf
    flannel-iface image-credential-provider-bin-dir image-credential-provider-config image-service-endpoint
    lb-server-port log node-name pause-image private-registry resolv-conf server snapshotter token token-file v vmodule
    vpn-auth vpn-auth-file""",
    """airgap-extra-registry kube-proxy-arg kubelet-arg node-external-dns node-external-ip node-internal-dns node-ip
    node-label node-taint""",
)

SERVER = AGENT | kinds(
    """cluster-init cluster-reset disable-agent disable-apiserver disable-cloud-controller disable-controller-manager
    disable-etcd disable-helm-controller disable-kube-proxy disable-network-policy disable-scheduler embedded-registry
    etcd-disable-snapshots etcd-expose-metrics etcd-s3 etcd-s3-insecure etcd-s3-skip-ssl-verify etcd-snapshot-compress
    flannel-external-ip flannel-ipv6-masq secrets-encryption supervisor-metrics tls-san-security""",
    """advertise-address advertise-port agent-token agent-token-file cluster-domain cluster-reset-restore-path
    datastore-cafile datastore-certfile datastore-endpoint datastore-keyfile default-local-storage-path
    egress-selector-mode etcd-s3-access-key etcd-s3-bucket etcd-s3-config-secret etcd-s3-endpoint etcd-s3-endpoint-ca
    etcd-s3-folder etcd-s3-proxy etcd-s3-region etcd-s3-secret-key etcd-s3-timeout etcd-snapshot-dir etcd-snapshot-name
    etcd-snapshot-retention etcd-snapshot-schedule-cron flannel-backend helm-job-image https-listen-port
    service-node-port-range servicelb-namespace system-default-registry write-kubeconfig write-kubeconfig-group
    write-kubeconfig-mode""",
    """cluster-cidr cluster-dns disable etcd-arg kube-apiserver-arg kube-cloud-controller-manager-arg
    kube-controller-manager-arg kube-scheduler-arg service-cidr tls-san""",
)

SNAPSHOT = kinds(
    "debug", "config data-dir etcd-snapshot-dir etcd-snapshot-retention flannel-iface name node-name output", "node-ip"
)

SECRETS_ENCRYPT = kinds("debug force skip", "config data-dir server token", "")

ALIASES = {
    "c": "config",
    "d": "data-dir",
    "i": "node-ip",
    "l": "log",
    "o": "write-kubeconfig",
    "s": "server",
    "t": "token",
    "kube-controller-arg": "kube-controller-manager-arg",
}
SNAPSHOT_ALIASES = {
    "c": "config",
    "d": "data-dir",
    "o": "output",
    "dir": "etcd-snapshot-dir",
    "snapshot-retention": "etcd-snapshot-retention",
}

ENVIRONMENT = {
    "agent-token": "K3S_AGENT_TOKEN",
    "agent-token-file": "K3S_AGENT_TOKEN_FILE",
    "cluster-init": "K3S_CLUSTER_INIT",
    "cluster-reset": "K3S_CLUSTER_RESET",
    "data-dir": "K3S_DATA_DIR",
    "datastore-cafile": "K3S_DATASTORE_CAFILE",
    "datastore-certfile": "K3S_DATASTORE_CERTFILE",
    "datastore-endpoint": "K3S_DATASTORE_ENDPOINT",
    "datastore-keyfile": "K3S_DATASTORE_KEYFILE",
    "debug": "K3S_DEBUG",
    "lb-server-port": "K3S_LB_SERVER_PORT",
    "node-name": "K3S_NODE_NAME",
    "resolv-conf": "K3S_RESOLV_CONF",
    "server": "K3S_URL",
    "token": "K3S_TOKEN",
    "token-file": "K3S_TOKEN_FILE",
    "write-kubeconfig": "K3S_KUBECONFIG_OUTPUT",
    "write-kubeconfig-mode": "K3S_KUBECONFIG_MODE",
}

DEFAULTS = {
    "cluster-domain": "cluster.local",
    "data-dir": "/var/lib/rancher/k3s",
    "egress-selector-mode": "agent",
    "etcd-snapshot-retention": "5",
    "flannel-backend": "vxlan",
    "https-listen-port": "6443",
    "lb-server-port": "6444",
    "name": "on-demand",
    "pause-image": "lab/pause:3.6",
    "private-registry": "/etc/rancher/k3s/registries.yaml",
    "service-node-port-range": "30000-32767",
    "snapshotter": "overlayfs",
}

CHOICES = {
    "egress-selector-mode": ("agent", "cluster", "disabled", "pod"),
    "flannel-backend": ("host-gw", "none", "vxlan", "wireguard-native"),
}
NUMBERS = ("advertise-port", "etcd-snapshot-retention", "https-listen-port", "lb-server-port", "v")
COMMA_LISTS = ("cluster-cidr", "cluster-dns", "disable", "node-external-ip", "node-ip", "service-cidr", "tls-san")

# A joining server must agree on these, and on whether `disable` holds servicelb.
CRITICAL = (
    "cluster-cidr",
    "cluster-dns",
    "cluster-domain",
    "disable-cloud-controller",
    "disable-helm-controller",
    "disable-network-policy",
    "egress-selector-mode",
    "embedded-registry",
    "flannel-backend",
    "flannel-external-ip",
    "flannel-ipv6-masq",
    "secrets-encryption",
    "service-cidr",
)

# Valid in k3s. To ignore one would run another kind of cluster than was asked for.
NOT_IMPLEMENTED = (
    "container-runtime-endpoint",
    "disable-apiserver",
    "disable-etcd",
    "docker",
    "rootless",
    "with-node-id",
)
