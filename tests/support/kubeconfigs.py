"""Kubeconfig files, and ways to write and remove a cluster in them."""

from __future__ import annotations

import json

import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries
from support.paths import DATA

WORK = (DATA / "kubeconfig.yaml").read_text(encoding="utf-8")
DEMO = entries.Identity("kind-demo", "kind-demo", "unix:///engine.sock", "https://127.0.0.1:20001")
KEYS = entries.Credentials("Q0E=", {"client-certificate-data": "Q0VSVA==", "client-key-data": "S0VZ"})
SAVED = {
    "plain": WORK.encode(),
    "crlf": WORK.replace("\n", "\r\n").encode(),
    "cr": WORK.replace("\n", "\r").encode(),
    "bom": WORK.encode("utf-8-sig"),
    "powershell": WORK.replace("\n", "\r\n").encode("utf-16"),
    "comments and markers": f"# mine\n---\n{WORK}---\n".encode(),
    "anchors": WORK.replace("  name: work", "  name: &w work", 1).replace("context: work", "context: *w").encode(),
    "merge key": WORK.replace("    cluster: work", "    <<: {cluster: work, namespace: other}").encode(),
    "json": json.dumps(yaml.safe_load(WORK), indent=2).encode(),
    "json with tabs": json.dumps(yaml.safe_load(WORK), indent="\t").encode(),
}


def write(path, identity=DEMO, *, merge=True, seconds=10):
    entries.check_writable(str(path), identity, None, merge=merge)
    entries.write(str(path), identity, KEYS, Deadline(seconds))


def remove(path):
    entries.remove(str(path), DEMO, Deadline(10))


def load(path):
    return next(yaml.safe_load_all(path.read_bytes()))
