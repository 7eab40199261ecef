"""What the benchmark installs: three Deployments from a loaded image, and a volume with data."""

from __future__ import annotations

import json
import shlex
import uuid
from contextlib import ExitStack

from timing import run

IMAGE_NAME, IMAGE_MEGABYTES, VOLUME_MEGABYTES = "bench.example.test/app:1", 100, 50
_NAMES = ("store", "api", "web")
_VOLUME = "/var/bench"
_FILL = f"[ -e /data/rows ] || busybox dd if=/dev/urandom of=/data/rows bs=1000000 count={VOLUME_MEGABYTES}"


def image_archive(folder):
    name, path = f"bench-{uuid.uuid4().hex[:6]}", folder / "image.tar"
    fill = ("busybox", "dd", "if=/dev/urandom", "of=/ballast", "bs=1000000", f"count={IMAGE_MEGABYTES}")
    with ExitStack() as cleanup:
        cleanup.callback(run, "docker", "rm", "--force", name)
        run("docker", "run", "--network=none", f"--name={name}", "lab/busybox", *fill)
        run("docker", "commit", name, IMAGE_NAME)
        cleanup.callback(run, "docker", "rmi", IMAGE_NAME)
        run("docker", "save", f"--output={path}", IMAGE_NAME)
    return path


def installation(cluster, image):
    """The shell commands with which a user of the kind CLI loads the image, applies the stack and waits for it."""
    path = cluster.folder / "stack.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(map(_deployment, _NAMES))}))
    kubectl = ["kubectl", f"--kubeconfig={cluster.kubeconfig}"]
    commands = [
        ["kind", "load", "image-archive", str(image), f"--name={cluster.name}"],
        [*kubectl, "apply", f"--filename={path}"],
        [*kubectl, "wait", "--for=condition=Available", "--timeout=200s", *(f"deployment/{name}" for name in _NAMES)],
    ]
    return "\n".join(map(shlex.join, commands))


def spoil(cluster):
    """Does what a test would."""
    kubectl = ("kubectl", f"--kubeconfig={cluster.kubeconfig}")
    run(*kubectl, "exec", "deployment/store", "--", "busybox", "sh", "-c", "echo spoilt >/data/rows")
    run(*kubectl, "create", "configmap", "left-over")


def check(cluster):
    """Every Deployment has a pod that takes a command, the volume has its data, and nothing of a test is left."""
    kubectl = ("kubectl", f"--kubeconfig={cluster.kubeconfig}")
    for name in _NAMES:
        path, size = ("/data/rows", VOLUME_MEGABYTES) if name == _NAMES[0] else ("/ballast", IMAGE_MEGABYTES)
        found = run(*kubectl, "exec", f"deployment/{name}", "--", "busybox", "stat", "-c", "%s", path)
        assert int(found) == size * 1000000, f"{path} of {name} has {found} bytes."
    assert "left-over" not in run(*kubectl, "get", "configmaps")


def _deployment(name):
    container = {"name": "main", "image": IMAGE_NAME, "imagePullPolicy": "Never"}
    pod = {"terminationGracePeriodSeconds": 1, "containers": [{**container, "command": ["busybox", "sleep", "9999"]}]}
    if name == _NAMES[0]:
        pod["initContainers"] = [{**container, "name": "fill", "command": ["busybox", "sh", "-c", _FILL]}]
        # With a claim, the baseline would at times wait 15 or 30 s for the controller manager to bind it.
        pod["volumes"] = [{"name": "data", "hostPath": {"path": _VOLUME, "type": "DirectoryOrCreate"}}]
        for one in (*pod["initContainers"], *pod["containers"]):
            one["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    spec = {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": pod},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}
