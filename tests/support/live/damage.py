"""Damaging a node's files as a crash does, breaking admission, and telling whether a file is whole again."""

from __future__ import annotations

import json

import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from support.live.clusters import Cluster, K3sCluster, docker

ETCD = {Cluster: "/var/lib/etcd", K3sCluster: "/var/lib/rancher/k3s/server/db/etcd"}
# Most of a WAL is space reserved for later, so half of it would still hold every entry.
HARMS = {
    "emptied": ': > "$1"',
    "cut off": 'size=$(($(wc -c < "$1") / 2)); truncate -s $((size < 65536 ? size : 65536)) "$1"',
    "deleted": 'rm -r "$1"',
}
# A running etcd would write on into the file.
_FREEZE_ETCD = 'for comm in $(grep -lsx etcd /proc/[0-9]*/comm); do pid=${comm#/proc/}; kill -STOP "${pid%/*}"; done'


def damage_file(node, path, harm, *, crash):
    """`path` may be a pattern. With `crash`, the node is killed at once, so its programs find the damage at boot."""
    script = f'{_FREEZE_ETCD if crash else ""}\nset -- {path}\n[ -e "$1" ] && {{ {HARMS[harm]}; }}'
    docker("exec", node, "sh", "-c", script)
    if crash:
        docker("kill", node)


def add_webhook(cluster, name, group, resource):
    """Adds an admission webhook that fails closed, and whose Service does not exist."""
    webhook = {
        "name": f"{name}.example.test",
        "clientConfig": {"service": {"namespace": "default", "name": "gone"}},
        "rules": [{"operations": ["CREATE"], "apiGroups": [group], "apiVersions": ["*"], "resources": [resource]}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    cluster.apply({**kind, "metadata": {"name": name}, "webhooks": [webhook]})


def meaning(node, path):
    """What a file says, without the parts that differ whenever it is made again. Fails unless it can be parsed."""
    text = docker("exec", node, "cat", path)
    if path.endswith((".crt", ".pem")):
        certificate = x509.load_pem_x509_certificate(text.encode())
        names = [one.value for one in certificate.extensions if isinstance(one.value, x509.SubjectAlternativeName)]
        return certificate.subject, certificate.issuer, {name for listed in names for name in listed}
    if path.endswith(".key"):
        return load_pem_private_key(text.encode(), None).key_size
    if path.endswith("record.json"):
        return sorted(json.loads(text))
    if not path.endswith((".yaml", ".conf", ".kubeconfig")):
        return text
    return [_settings(document) for document in yaml.safe_load_all(text)]


def _settings(document):
    if document.get("kind") == "Config":
        return [entry["cluster"] for entry in document["clusters"]], [sorted(one["user"]) for one in document["users"]]
    if document.get("kind") == "Pod":
        container = document["spec"]["containers"][0]
        # etcd reads these only while it has no data.
        container["command"] = sorted(word for word in container["command"] if "--initial-cluster" not in word)
    return document
