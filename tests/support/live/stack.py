"""An application to save and restore: a loaded image, a local volume, and pods of every kind of owner."""

from __future__ import annotations

import json
import uuid

from support import modules
from support.live.clusters import POD_IMAGE, docker, eventually

# A kind node loses its /tmp when it restarts, and the engine does not show it.
VOLUME = "/tmp/shop data"
_SERVE = "mkdir -p /w; echo served >/w/index.html; exec busybox httpd -f -p 80 -h /w"
# Like a database, it makes its files anew if the volume is empty.
_STORE = "[ -e /data/id ] || echo new >/data/id; exec busybox sleep 9999"


def build_image(name, megabytes=1):
    """Builds an image that no node has, and whose file /name says its name."""
    builder = f"builder-{uuid.uuid4().hex[:6]}"
    fill = f"echo {name} >/name; busybox dd if=/dev/urandom of=/ballast bs=1000000 count={megabytes}"
    docker("run", "--network=none", f"--name={builder}", POD_IMAGE, "busybox", "sh", "-c", fill)
    docker("commit", builder, name)
    docker("rm", builder)


def pod_spec(image, command, **spec):
    container = {"name": "main", "image": image, "imagePullPolicy": "IfNotPresent"}
    container["command"] = ["busybox", "sh", "-c", command]
    if "volumes" in spec:
        container["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    return {"terminationGracePeriodSeconds": 1, "containers": [container], **spec}


def workload(kind, name, spec):
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    body = {"selector": {"matchLabels": {"app": name}}, "template": template}
    body |= {"serviceName": name} if kind == "StatefulSet" else {}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": body}


def install(cluster, node):
    """Installs the Deployment web, the StatefulSet db with its volume on `node`, and the bare pod once."""
    image = f"shop.example.test/web:{cluster.data[:8]}"
    build_image(image)
    try:
        modules.succeed("image", cluster=cluster.name, name=image)
    finally:
        docker("rmi", image)
    files = f"cd '{VOLUME}'; echo {cluster.data} >id; mkdir -m 700 own; ln -s id link; chown 999:998 . own"
    docker("exec", node, "sh", "-ec", f"mkdir '{VOLUME}'; {files}")
    cluster.kubectl("label", "node", node, "disk=fast")
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    on_node = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]}
    volume = {"capacity": {"storage": "1Mi"}, "local": {"path": VOLUME}}
    volume["nodeAffinity"] = {"required": {"nodeSelectorTerms": [on_node]}}
    claim = {"resources": {"requests": {"storage": "1Mi"}}, "volumeName": "shop"}
    mounted = [{"name": "data", "persistentVolumeClaim": {"claimName": "shop"}}]
    core = {
        ("PersistentVolume", "shop"): {**shared, **volume},
        ("PersistentVolumeClaim", "shop"): {**shared, **claim},
        ("Service", "web"): {"selector": {"app": "web"}, "ports": [{"port": 80}]},
        ("Pod", "once"): pod_spec(image, "exec busybox sleep 9999", restartPolicy="Never"),
    }
    items = [{"apiVersion": "v1", "kind": k, "metadata": {"name": n}, "spec": spec} for (k, n), spec in core.items()]
    items.append(workload("Deployment", "web", pod_spec(image, _SERVE, nodeSelector={"kubernetes.io/hostname": node})))
    items.append(workload("StatefulSet", "db", pod_spec(image, _STORE, volumes=mounted, nodeSelector={"disk": "fast"})))
    cluster.apply({"apiVersion": "v1", "kind": "List", "items": items})
    for name in ("deployment/web", "statefulset/db"):
        cluster.kubectl("rollout", "status", name, "--timeout=100s")
    cluster.kubectl("wait", "--for=condition=Ready", "pod/once", "--timeout=100s")


def in_pod(cluster, pod, command):
    return cluster.kubectl("exec", pod, "--", "busybox", "sh", "-ec", command).strip()


def check(cluster, node):
    """All of it works at the first try, and the volume is on `node` with the files that `install` gave it."""
    assert cluster.get("deployment", "web")["status"]["availableReplicas"] == 1
    listing = "cd /data; busybox cat link; busybox ls -A; busybox stat -c '%u:%g %a' . own"
    assert in_pod(cluster, "db-0", listing).split("\n") == [
        cluster.data,
        "id",
        "link",
        "own",
        "999:998 755",
        "999:998 700",
    ]
    assert cluster.get("pod", "db-0")["spec"]["nodeName"] == node
    assert node in json.dumps(cluster.get("pv", "shop")["spec"]["nodeAffinity"])
    assert cluster.get("pvc", "shop")["status"]["phase"] == "Bound"
    # kube-proxy writes its rules up to a second after the endpoints have changed.
    fetch = "busybox timeout 1 busybox wget -qO- http://web.default.svc.cluster.local || true"
    eventually(lambda: in_pod(cluster, "once", fetch) == "served", 5)


def container_of(cluster, selector):
    (pod,) = cluster.get("pods", f"--selector={selector}")["items"]
    return pod["status"]["containerStatuses"][0]["containerID"]
