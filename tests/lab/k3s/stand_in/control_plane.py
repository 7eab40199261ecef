"""The API server, the controller manager and the scheduler."""

from __future__ import annotations

from . import encryption, external, host, pki, private
from .options import service_address
from .runtime import announce, supervise, write

# The stock API server advertises the port that it listens on. So it shares the supervisor's port, on an address
# of its own, and HAProxy offers it at k3s's 127.0.0.1:6444.
API_ADDRESS = "127.0.64.44"
LOCAL_URL = "https://127.0.0.1:6444"


def advertised_address(options):
    return options["advertise-address"] or next(iter(options["node-external-ip"]), options.address)


def serving_hosts(options):
    service = ["kubernetes", "kubernetes.default", "kubernetes.default.svc"]
    service += [f"kubernetes.default.svc.{options['cluster-domain']}", service_address(options, 1)]
    node = [options.node_name, *options.addresses, advertised_address(options), *options["node-external-ip"]]
    return ["localhost", "127.0.0.1", "::1", *service, *node, *options["tls-san"]]


def issue_certificates(options):
    tls = options.tls
    hosts = [API_ADDRESS, *serving_hosts(options)]
    pki.maintain(tls / "serving-kube-apiserver", tls / "server-ca", "kube-apiserver", hosts=hosts)
    pki.maintain(tls / "client-auth-proxy", tls / "request-header-ca", "system:auth-proxy")
    for name, user, group in (
        ("admin", "system:admin", "system:masters"),
        ("supervisor", "system:k3s-supervisor", "system:masters"),
        ("kube-apiserver", "system:apiserver", "system:masters"),
        # One identity for all controllers, which start seconds sooner than with an account each.
        ("controller", "system:kube-controller-manager", "system:masters"),
        ("scheduler", "system:kube-scheduler", None),
    ):
        pki.maintain(tls / f"client-{name}", tls / "client-ca", user, group)
        content = pki.kubeconfig(LOCAL_URL, tls / "server-ca.crt", tls / f"client-{name}")
        write(options.server_dir / f"cred/{name}.kubeconfig", content)


def serving(options):
    stem = options.tls / "serving-kube-apiserver"
    return {"tls-cert-file": f"{stem}.crt", "tls-private-key-file": f"{stem}.key", "profiling": "false"}


def api_server_command(options, embedded_etcd):
    tls = options.tls
    issuer = f"https://kubernetes.default.svc.{options['cluster-domain']}"
    store = external.api_server_settings(options) if options["datastore-endpoint"] else {"etcd-servers": private.URL}
    if embedded_etcd:
        store = {
            "etcd-servers": "https://127.0.0.1:2379",
            "etcd-cafile": tls / "etcd/server-ca.crt",
            "etcd-certfile": tls / "etcd/client.crt",
            "etcd-keyfile": tls / "etcd/client.key",
        }
    settings = {
        "advertise-address": advertised_address(options),
        "allow-privileged": "true",
        "anonymous-auth": "false",
        "api-audiences": f"{issuer},k3s",
        "authorization-mode": "Node,RBAC",
        "bind-address": API_ADDRESS,
        "client-ca-file": tls / "client-ca.crt",
        "enable-admission-plugins": "NodeRestriction",
        "kubelet-certificate-authority": tls / "server-ca.crt",
        "kubelet-client-certificate": tls / "client-kube-apiserver.crt",
        "kubelet-client-key": tls / "client-kube-apiserver.key",
        "kubelet-preferred-address-types": "InternalIP,ExternalIP,Hostname",
        "permit-port-sharing": "true",
        "proxy-client-cert-file": tls / "client-auth-proxy.crt",
        "proxy-client-key-file": tls / "client-auth-proxy.key",
        "requestheader-allowed-names": "system:auth-proxy",
        "requestheader-client-ca-file": tls / "request-header-ca.crt",
        "requestheader-extra-headers-prefix": "X-Remote-Extra-",
        "requestheader-group-headers": "X-Remote-Group",
        "requestheader-username-headers": "X-Remote-User",
        "secure-port": options["https-listen-port"],
        "service-account-issuer": issuer,
        "service-account-key-file": tls / "service.key",
        "service-account-signing-key-file": tls / "service.key",
        "service-cluster-ip-range": ",".join(options["service-cidr"]),
        "service-node-port-range": options["service-node-port-range"],
        "version": host.kubernetes_version(options.version),
    }
    if options["secrets-encryption"]:
        settings["encryption-provider-config"] = options.server_dir / encryption.CONFIG
        settings["encryption-provider-config-automatic-reload"] = "true"
    return announce("kube-apiserver", settings | store | serving(options), options["kube-apiserver-arg"])


def start_controllers(options):
    def common(name):
        file = options.server_dir / f"cred/{name}.kubeconfig"
        access = dict.fromkeys(("kubeconfig", "authentication-kubeconfig", "authorization-kubeconfig"), file)
        shared = options["datastore-endpoint"] or (options.db / "etcd/member").exists()
        election = {} if shared else {"leader-elect": "false"}
        return access | election | serving(options) | {"bind-address": "127.0.0.1"}

    if not options["disable-controller-manager"]:
        settings = common("controller") | {
            "allocate-node-cidrs": "true",
            "cluster-cidr": ",".join(options["cluster-cidr"]),
            "cluster-signing-cert-file": options.tls / "client-ca.crt",
            "cluster-signing-key-file": options.tls / "client-ca.key",
            "root-ca-file": options.tls / "server-ca.crt",
            "service-account-private-key-file": options.tls / "service.key",
            "service-cluster-ip-range": ",".join(options["service-cidr"]),
        }
        supervise(*announce("kube-controller-manager", settings, options["kube-controller-manager-arg"]))
    if not options["disable-scheduler"]:
        supervise(*announce("kube-scheduler", common("scheduler"), options["kube-scheduler-arg"]))
