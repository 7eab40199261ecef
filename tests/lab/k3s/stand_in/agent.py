"""What every node runs: containerd, the kubelet, kube-proxy and the pod network."""

from __future__ import annotations

from . import containerd, host, network, passwords, pki
from .balancer import Balancer
from .runtime import ON_HOST, FatalError, RetryError, announce, background, every, info, retry, supervise, write
from .web import MERGE, Client, StatusError, follow_nodes, internal_address, supervisor_client

KUBECONFIGS = {"kubelet": "kubelet", "kube-proxy": "kubeproxy", "k3s-controller": "k3scontroller"}
REJECTED = (
    "Node password rejected, duplicate hostname or contents of '/etc/rancher/node/password' may not match server "
    "node-passwd entry, try enabling a unique node name with the --with-node-id flag"
)


def enrol(options, url, token, api_url):
    """Fetch the cluster's settings and this node's certificates."""
    supervisor = supervisor_client(url, token, "node")
    cluster = supervisor.call("GET", "/v1-k3s/config")
    folder = options.agent_dir
    identity = {
        "K3s-Node-Name": options.node_name,
        "K3s-Node-Password": passwords.own(),
        "K3s-Node-IP": ",".join([*options.addresses, *options["node-external-ip"]]),
    }
    for name in ("server-ca", "client-ca"):
        write(folder / f"{name}.crt", supervisor.text(f"/v1-k3s/{name}.crt"))
    for name in ("serving-kubelet", *(f"client-{name}" for name in KUBECONFIGS)):
        try:
            chain, mark, key = supervisor.text(f"/v1-k3s/{name}.crt", identity).partition("-----BEGIN EC PRIVATE")
        except StatusError as error:
            raise (RetryError(REJECTED) if error.status == 403 else error) from None
        pki.save(folder / name, (chain, mark + key))
    for name, file in KUBECONFIGS.items():
        content = pki.kubeconfig(api_url, folder / "server-ca.crt", folder / f"client-{name}")
        write(folder / f"{file}.kubeconfig", content)
    return supervisor, cluster


def start_kubelet(options, cluster):
    folder = options.agent_dir
    (folder / "pod-manifests").mkdir(exist_ok=True)
    settings = {
        "anonymous-auth": "false",
        "authentication-token-webhook": "true",
        "authorization-mode": "Webhook",
        "cgroup-driver": "cgroupfs",
        "client-ca-file": folder / "client-ca.crt",
        "cluster-dns": ",".join(cluster["cluster-dns"]),
        "cluster-domain": cluster["cluster-domain"],
        "container-runtime-endpoint": f"unix://{containerd.SOCKET}",
        "eviction-hard": "imagefs.available<5%,nodefs.available<5%",
        "fail-swap-on": "false",
        "healthz-bind-address": "127.0.0.1",
        "hostname-override": options.node_name,
        "kubeconfig": folder / "kubelet.kubeconfig",
        "node-ip": ",".join(options.addresses),
        "node-labels": ",".join(options["node-label"]),
        "pod-manifest-path": folder / "pod-manifests",
        "read-only-port": "0",
        "resolv-conf": network.resolver_file(options),
        "serialize-image-pulls": "false",
        "tls-cert-file": folder / "serving-kubelet.crt",
        "tls-private-key-file": folder / "serving-kubelet.key",
        "version": options.version,
    }
    if options["node-taint"]:
        settings["register-with-taints"] = ",".join(options["node-taint"])
    supervise(host.kubelet(options), announce("kubelet", settings, options["kubelet-arg"])[1])


def start_proxy(options, cluster):
    settings = {
        "cluster-cidr": ",".join(cluster["cluster-cidr"]),
        "conntrack-max-per-core": "0",
        "conntrack-tcp-timeout-close-wait": "0s",
        "conntrack-tcp-timeout-established": "0s",
        "healthz-bind-address": "127.0.0.1",
        "hostname-override": options.node_name,
        "kubeconfig": options.agent_dir / "kubeproxy.kubeconfig",
        "proxy-mode": "iptables",
    }
    supervise(*announce("kube-proxy", settings, options["kube-proxy-arg"]))


def annotate(options, api, flannel):
    """Once the kubelet has reported this address, add what k3s adds to a Node. Labels are set at every start."""
    path = f"/api/v1/nodes/{options.node_name}"
    if internal_address(api.call("GET", path)) != options.address:
        raise RetryError(f"the Node does not have the address {options.address}")
    labels = dict(label.partition("=")[::2] for text in options["node-label"] for label in text.split(","))
    addresses = ",".join(options.addresses)
    metadata = {
        "annotations": {"k3s.io/hostname": options.node_name, "k3s.io/internal-ip": addresses} | flannel,
        "labels": labels | {"node.kubernetes.io/instance-type": "k3s"},
    }
    api.call("PATCH", path, {"metadata": metadata}, MERGE)
    info(f"Annotations and labels have been set successfully on node: {options.node_name}")


def start(options, url, token, api_url, balancer=None):
    complaint = "Waiting to retrieve agent configuration; server is not ready"
    supervisor, cluster = retry(complaint, enrol, options, url, token, api_url, pause=1 if balancer else 0.2)
    network.check_families(options, cluster)
    runs_flannel = cluster["flannel-backend"] != "none"
    flannel = network.flannel_addresses(options, cluster) if ON_HOST and runs_flannel else {}
    if balancer:

        def refresh():
            balancer.update(supervisor.call("GET", "/v1-k3s/apiservers"))

        background(every, 5, "Failed to get apiserver addresses", refresh)
    containerd.start(options)
    retry("Waiting for the server to be ready", supervisor.text, "/v1-k3s/readyz", pause=0.5)

    folder = options.agent_dir
    api = Client(api_url, (folder / "server-ca.crt").read_text(), folder / "client-k3s-controller")
    before = retry("Waiting for API server to become available", api.find, f"/api/v1/nodes/{options.node_name}")
    moved = internal_address(before or {}) not in {None, options.address}
    if moved and balancer and not cluster["disable-network-policy"]:
        raise FatalError(
            "Failed to start networking: unable to initialize network policy controller: "
            "error getting node subnet: failed to find interface with specified node ip"
        )
    network.forget_other_range(options, before)
    start_kubelet(options, cluster)
    if runs_flannel:
        follow_nodes(api, network.PodNetwork(options, cluster).route_pods)
    retry("Waiting for the kubelet", annotate, options, api, flannel, pause=0.5)
    if not cluster["disable-kube-proxy"]:
        start_proxy(options, cluster)


def main(options):
    token = retry("Waiting for the token", options.secret, "token")
    if not token:
        raise FatalError("--token is required")
    if not options["server"]:
        raise FatalError("--server is required")
    balancer = Balancer(options)
    start(options, balancer.url, token, balancer.url, balancer)
    host.notify_ready()
