"""The add-ons without which pods cannot work, CoreDNS and Calico: whether the node has them, and their manifests.

`microk8s enable dns` would do nothing while a pod is left, and otherwise overwrite the objects that still exist.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

from ....._kube.addons import COREDNS, DNS, Addon
from ....system.host import Host
from ..layout import ADMIN_KUBECONFIG, ARGS, COMMON, DOMAIN, SNAP, locked

KUBECTL = (f"{SNAP}/kubectl", f"--kubeconfig={ADMIN_KUBECONFIG}")
_DNS_FOLDER = f"{COMMON}/addons/core/addons/dns"
_CNI_MANIFEST = f"{ARGS}/cni-network/cni.yaml"
_DNS = replace(COREDNS, access=("ServiceAccount/coredns", "ClusterRole/coredns", "ClusterRoleBinding/coredns"))
CALICO = Addon(
    "calico-node",
    "DaemonSet/calico-node",
    ("ConfigMap/calico-config",),
    ("ServiceAccount/calico-node", "ClusterRole/calico-node", "ClusterRoleBinding/calico-node"),
)


def installed(host: Host, dns_address: str) -> tuple[Addon, ...]:
    """Returns those that the cluster should have. Disabling dns takes its address out of the kubelet's flags."""
    has_calico = locked(host, "cni-loaded") and "name: calico-node" in (host.read(_CNI_MANIFEST) or "")
    return (*([CALICO] if has_calico else ()), *([_DNS] if dns_address else ()))


def manifest(host: Host, name: str, dns_address: str, arguments: Sequence[str], domain: str = "") -> str:
    """Returns an add-on's manifest. That of CoreDNS is filled in as `microk8s enable dns` would with the arguments."""
    if name != DNS:
        return host.read(_CNI_MANIFEST) or ""
    # Some releases set the image in the script.
    constants = dict(
        re.findall(r"""(?m)^\s*([A-Z_]+)=["']?([^\s"'$]+)["']?$""", host.read(f"{_DNS_FOLDER}/enable") or "")
    )
    servers = arguments[0].replace(",", " ") if arguments else "/etc/resolv.conf"
    values = {**constants, "ALLOWESCALATION": "false", "NAMESERVERS": servers, "DNSIP": dns_address.partition(",")[0]}
    values["CLUSTERDOMAIN"] = domain or DOMAIN
    text = host.read(f"{_DNS_FOLDER}/coredns.yaml") or ""
    placeholder = re.compile(r"\$([A-Z_]+)")
    return (
        placeholder.sub(lambda found: values[found[1]], text) if values.keys() >= set(placeholder.findall(text)) else ""
    )
