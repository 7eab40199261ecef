"""Letting a kind cluster's certificates run out."""

from __future__ import annotations

import base64
import time
from datetime import datetime

import yaml

from support.live.clusters import docker, eventually

SHORTEN = """
sed -e '/^certificateValidityPeriod:/d' -e 's/^clusterName:/certificateValidityPeriod: 15s\\n&/' \\
  /kind/kubeadm.conf >/run/c
[ "$1" != "$(uname -n)" ] || kubeadm certs renew all --config /run/c >&2
kubeadm kubeconfig user --config /run/c --client-name "system:node:$1" --org system:nodes --validity-period 15s
"""


def expire_while_stopped(cluster, *names):
    """kubeadm itself issues certificates that last 15 s: all of a control plane's, and each kubelet's."""
    for name in names:
        signer = name if "control-plane" in name else cluster.control_plane()
        user = yaml.safe_load(docker("exec", signer, "sh", "-ec", SHORTEN, "sh", name))["users"][0]["user"]
        pair = b"".join(base64.b64decode(user[f"client-{part}-data"]) for part in ("certificate", "key")).decode()
        docker("exec", "-i", name, "tee", "/var/lib/kubelet/pki/kubelet-client-current.pem", stdin=pair)
    cluster.ensure(state="stopped")
    listed = cluster.info()["cluster"]["certificates"]
    short = [entry for entry in listed if entry["days_left"] < 1]
    assert {"apiserver", "etcd/peer", "admin.conf", "kubelet-client"} <= {entry["name"] for entry in short}
    last = max(datetime.fromisoformat(entry["expires"]).timestamp() for entry in short)
    eventually(lambda: time.time() > last + 1, 30)
