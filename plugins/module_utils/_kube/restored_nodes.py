"""Handing what a restored cluster has on its old Nodes to the nodes that take their place."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from .._core.deadline import Deadline, NotYetError, attempt, in_parallel
from .._model.labels import CONTROL_PLANE_TAINT, LabelsAndTaints
from .._model.local_data import host_paths, pod_spec
from .api import ApiError, Kube, Object
from .nodes import edit_once_registered, labels_and_taints_of
from .restored_workloads import workload_of

_VOLUMES = "/api/v1/persistentvolumes"
_WITH_TEMPLATES = {
    **dict.fromkeys(("deployments", "replicasets", "statefulsets", "daemonsets"), "/apis/apps/v1"),
    "cronjobs": "/apis/batch/v1",
}
# The fields of a pod's spec that can name a node.
_PLACEMENT = ("nodeName", "nodeSelector", "affinity")
_OWN_METADATA = ("name", "generateName", "namespace", "labels", "annotations", "ownerReferences", "finalizers")
# A quota counts a deleted pod until the controller manager has seen it go.
_QUOTA_SECONDS = 60


class Renaming:
    """Changes the objects that name old nodes. `names` gives the new name of each node that has one."""

    def __init__(self, kube: Kube, names: Mapping[str, str], deadline: Deadline) -> None:
        self._kube = kube
        self._names = names
        self._deadline = deadline

    def copy_labels_and_taints(self, old: Object) -> None:
        """Gives an old Node's labels, taints and cordon to the new Node, once that has registered."""
        kept = labels_and_taints_of(old).kept_for_rejoin()

        def change(now: LabelsAndTaints) -> LabelsAndTaints:
            # The pods that ran on the old control plane must be able to run on this one.
            taints = {key: value for key, value in now.taints.items() if key != CONTROL_PLANE_TAINT}
            return replace(now, taints=taints).after_joining(kept)

        edit_once_registered(self._kube, self._names[old["metadata"]["name"]], change, self._deadline)

    def point_volumes(self) -> set[str]:
        """Ties local volumes to the new nodes. Returns the claims, as NAMESPACE/NAME, of all local volumes."""
        volumes = self._kube.items(_VOLUMES, self._deadline)
        local = [volume for volume in volumes if volume["spec"].keys() & {"local", "hostPath"}]
        for volume in local:
            affinity = volume["spec"].get("nodeAffinity")
            if self._renamed(affinity) != affinity:
                # A volume's affinity cannot change. Its claim is bound again to a new volume that names it.
                copy = _copy_of(volume, {**volume["spec"], "nodeAffinity": self._renamed(affinity)})
                copy["metadata"]["annotations"] = self._renamed(copy["metadata"].get("annotations", {}))
                self._delete(f"{_VOLUMES}/{volume['metadata']['name']}")
                self._kube.create(_VOLUMES, copy, self._deadline)
        claims = filter(None, (volume["spec"].get("claimRef") for volume in local))
        return {f"{claim['namespace']}/{claim['name']}" for claim in claims}

    def point_templates(self) -> None:
        """Renames the nodes that workloads select for their pods."""

        def rename(item: Object) -> None:
            spec = pod_spec(item)
            spec.update(self._placed(spec))

        def point(resource: str) -> None:
            group = _WITH_TEMPLATES[resource]
            for item in self._kube.items(f"{group}/{resource}", self._deadline):
                spec, metadata = pod_spec(item), item["metadata"]
                if self._placed(spec) != spec:
                    path = f"{group}/namespaces/{metadata['namespace']}/{resource}/{metadata['name']}"
                    self._kube.update(path, rename, self._deadline)

        in_parallel(point, _WITH_TEMPLATES)

    def must_move(self, pod: Object, local_claims: Collection[str]) -> bool:
        """Returns whether no controller would make the pod again, or one might put it on a node without its data."""
        kind, namespace = workload_of(pod).partition(" ")[0], pod["metadata"]["namespace"]
        if pod["status"].get("phase") in ("Succeeded", "Failed") or "deletionTimestamp" in pod["metadata"]:
            return False
        claims = {one.get("persistentVolumeClaim", {}).get("claimName") for one in pod["spec"].get("volumes", ())}
        has_data = host_paths(pod["spec"]) or any(f"{namespace}/{claim}" in local_claims for claim in claims)
        stays_with_data = bool(has_data) and pod["spec"]["nodeName"] in self._names
        return kind == "Pod" or (stays_with_data and kind in ("Deployment", "ReplicaSet", "StatefulSet"))

    def create_again(self, pods: Sequence[Object], nodes: Collection[str]) -> None:
        """Replaces the pods by copies on the new nodes. One whose node is not among `nodes` is scheduled anew."""

        def create(pod: Object) -> None:
            spec = {key: value for key, value in self._placed(pod["spec"]).items() if key != "ephemeralContainers"}
            if spec["nodeName"] not in nodes:
                del spec["nodeName"]
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods"
            self._delete(f"{path}/{pod['metadata']['name']}", pod["metadata"]["uid"])
            post = partial(self._post, path, _copy_of(pod, spec), Deadline(_QUOTA_SECONDS))
            if workload_of(pod).startswith("Pod "):
                self._deadline.poll(post, f"the API to take the pod {pod['metadata']['name']}")
            else:
                # If that fails, its controller makes one.
                attempt(post)

        in_parallel(create, pods)

    def _post(self, path: str, item: Object, patience: Deadline) -> None:
        try:
            self._kube.request_once("POST", path, self._deadline, item)
        except ApiError as error:
            if "quota" in str(error) and patience.remaining:
                raise NotYetError(str(error)) from error
            raise

    def _delete(self, path: str, uid: str = "") -> None:
        """Deletes an object at once, without its finalizers. With `uid`, one that has replaced it stays."""
        found = self._kube.get(path, self._deadline)
        if found and uid in ("", found["metadata"]["uid"]):
            self._kube.delete(f"{path}?gracePeriodSeconds=0", self._deadline)
            if found["metadata"].get("finalizers"):
                self._kube.update(path, lambda item: item["metadata"].pop("finalizers", None), self._deadline)

    def _placed(self, spec: Object) -> Object:
        return {key: self._renamed(value) if key in _PLACEMENT else value for key, value in spec.items()}

    def _renamed(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._renamed(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._renamed, value))
        return self._names.get(value, value)


def _copy_of(item: Object, spec: Object) -> Object:
    return {"metadata": {key: value for key, value in item["metadata"].items() if key in _OWN_METADATA}, "spec": spec}
