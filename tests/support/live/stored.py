"""Persistent volumes on the disks of nodes, for the tests of restores."""

from __future__ import annotations

from support.live.clusters import POD_IMAGE, eventually


def bind_volume(cluster, name):
    """Binds a claim to a volume at /var/NAME, which has no node affinity."""
    shared = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    volume = {"capacity": {"storage": "1Mi"}, "hostPath": {"path": f"/var/{name}", "type": "DirectoryOrCreate"}}
    claim = {"resources": {"requests": {"storage": "1Mi"}}, "volumeName": name}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        cluster.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": {**shared, **spec}})
    cluster.kubectl("wait", "--for=jsonpath={.status.phase}=Bound", f"pv/{name}", "--timeout=60s")


def start_writer(cluster, name, **spec):
    """Starts a pod that, like a database, makes its files anew if the volume is empty."""
    bind_volume(cluster, name)
    container = {
        "name": "main",
        "image": POD_IMAGE,
        "imagePullPolicy": "IfNotPresent",
        "command": ["busybox", "sh", "-c", "echo started >>/data/log; echo written; exec busybox sleep 9999"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    }
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
    cluster.start_pod(name, "", containers=[container], volumes=volumes, restartPolicy="Always", **spec)
    cluster.kubectl("wait", "--for=condition=Ready", f"pod/{name}", "--timeout=100s")
    eventually(lambda: cluster.kubectl("logs", name))
