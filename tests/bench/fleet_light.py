"""Light workers, a stand-in for the stand-in: fifty kubelets do not fit on a small machine.

Each is a test host with the files of a real worker and a k3s that only sleeps. A thread keeps its Node Ready.
"""

from __future__ import annotations

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC, datetime

from kubernetes import client, config

from support.live.clusters import eventually, repeating

_FILES = (
    "etc/rancher etc/systemd/system/k3s-agent.service* var/lib/evenkeel"
    " var/lib/rancher/k3s/agent/*.crt var/lib/rancher/k3s/agent/*.key var/lib/rancher/k3s/agent/kubelet.kubeconfig"
    " etc/modules-load.d/*evenkeel* etc/sysctl.d/*evenkeel*"
)
_INSTALL = """\
echo {archive} | base64 -d | tar -xzC /
grep -rlwF {model} /etc/rancher /var/lib/evenkeel | xargs sed -i 's/{model}/{address}/g'
cat >/usr/local/bin/k3s <<'END'
#!/bin/sh
[ "$1" = --version ] || exec sleep infinity
echo "k3s version {version} (light stand-in)"
END
chmod +x /usr/local/bin/k3s
systemctl restart systemd-modules-load systemd-sysctl
systemctl enable --now k3s-agent
"""
_LEASES = "kube-node-lease"
# As a kubelet does.
_RENEW_SECONDS = 10


def install(fleet, hosts):
    model = fleet.workers[0]
    shared = {
        "archive": fleet.shell(model, f"cd /; tar -cz {_FILES} | base64 -w0"),
        "model": fleet.address(model),
        "version": _system(fleet)["kubeletVersion"],
    }
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda host: fleet.shell(host, _INSTALL.format(address=fleet.address(host), **shared)), hosts))


@contextmanager
def registered(fleet, hosts):
    system = _system(fleet)
    objects = [each for host in hosts for each in (_node(host, fleet.address(host), system), _lease(host))]
    fleet.apply({"apiVersion": "v1", "kind": "List", "items": objects})
    leases = client.CoordinationV1Api(config.new_client_from_config(str(fleet.kubeconfig)))
    renewed = threading.Event()

    def renew():
        for host in hosts:
            leases.patch_namespaced_lease(host, _LEASES, {"spec": {"renewTime": _now()}})
        renewed.set()

    def tainted():
        return [node for node in fleet.get("nodes")["items"] if "not-ready" in str(node["spec"].get("taints"))]

    with repeating(renew, _RENEW_SECONDS):
        # A Lease counts from the second after its host's start. Until then site would await hosts that have no kubelet.
        eventually(lambda: renewed.is_set() and not tainted())
        yield


def _system(fleet):
    return fleet.get("node", fleet.workers[0])["status"]["nodeInfo"]


def _now():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def _node(name, address, system):
    status = {
        "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
        "conditions": [{"type": "Ready", "status": "True"}],
        "nodeInfo": system,
    }
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def _lease(name):
    spec = {"holderIdentity": name, "leaseDurationSeconds": 40, "renewTime": _now()}
    metadata = {"name": name, "namespace": _LEASES}
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": spec}
