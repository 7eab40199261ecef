"""The Kubernetes API, as this node reaches it."""

from __future__ import annotations

import subprocess
import time

from stand_in.runtime import RetryError
from stand_in.web import Client

from .layout import ADMIN, CERTS, SNAP, flag, locked


def local_url():
    return f"https://127.0.0.1:{flag('kube-apiserver', '--secure-port', '16443')}"


def authority():
    return CERTS / ("ca.remote.crt" if locked("clustered.lock") else "ca.crt")


def client(identity="client"):
    return Client(local_url(), authority().read_text(), CERTS / identity)


def nodes():
    return client().call("GET", "/api/v1/nodes")["items"]


def kubectl(*arguments, stdin=""):
    command = [SNAP / "kubectl", f"--kubeconfig={ADMIN}", *arguments]
    result = subprocess.run(command, input=stdin, capture_output=True, text=True, check=False)
    if result.returncode:
        raise RetryError(result.stderr.strip())
    return result.stdout


def answers():
    try:
        return bool(client().find("/api/v1/namespaces/default/services/kubernetes"))
    except RetryError:
        return False


def is_running():
    """Whether any Node's status is exactly `Ready`, which a cordoned one's is not."""
    try:
        return any(
            condition["type"] == "Ready" and condition["status"] == "True"
            for node in nodes()
            if not node["spec"].get("unschedulable")
            for condition in node["status"].get("conditions", [])
        )
    except RetryError:
        return False


def wait(condition, seconds):
    """Return whether the condition came true in time. Zero seconds is for ever."""
    deadline = time.monotonic() + seconds
    while not condition():
        if seconds and time.monotonic() > deadline:
            return False
        time.sleep(0.5)
    return True
