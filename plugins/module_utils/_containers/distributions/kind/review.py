"""Trying a kind config's patches before anything is made, and naming those that do nothing."""

from __future__ import annotations

from collections.abc import Iterator

from ...._core.errors import Problem, RefusalError, refusal, warning
from ...model.config import Section
from ...model.observed import EngineFacts
from ...model.record import Record
from . import containerd, kubeadm
from .patches import V1BETA3, V1BETA4, Document, Patch, at, listed, matches

_REMEDY = "Correct it, or take it out of the config."
# The version of config.toml in every image from kind 0.8 on, also with containerd 2.
_CONTAINERD_FORMAT = 2
_SKIPPABLE = ("preflight", "addon", "addon/coredns", "addon/kube-proxy", "show-join-command")
# kubeadm passes over a field that it does not know.
_FIELDS = {
    "ClusterConfiguration": "etcd networking kubernetesVersion controlPlaneEndpoint apiServer controllerManager "
    "scheduler dns certificatesDir imageRepository featureGates clusterName",
    "InitConfiguration": "bootstrapTokens nodeRegistration localAPIEndpoint certificateKey skipPhases patches",
    "JoinConfiguration": "nodeRegistration caCertPath discovery controlPlane skipPhases patches",
}
_NEW_IN_V1BETA4 = {
    "ClusterConfiguration": "proxy encryptionAlgorithm certificateValidityPeriod caCertificateValidityPeriod",
    "InitConfiguration": "dryRun timeouts",
    "JoinConfiguration": "dryRun timeouts",
}


def review(record: Record, engine: EngineFacts, version: str) -> list[Problem]:
    """Returns warnings about the patches, and refuses one that cannot be applied.

    If the version is not known, a patch passes if it fits either of kubeadm's API versions.
    """
    if record.registries and containerd.uses_old_registries(record.config.cluster):
        message = f"The config's {containerd.MERGES} set registry mirrors or TLS in a way that rules out registries."
        raise refusal("registries_clash", message, "Move them from the patches to the option registries.")
    if version:
        return list(dict.fromkeys(_review(record, engine, version)))
    try:
        found = review(record, engine, kubeadm.WITH_V1BETA4)
    except RefusalError:
        return review(record, engine, kubeadm.WITH_V1BETA3)
    sections = (record.config.cluster, *record.config.nodes.values())
    for patch in (patch for section in sections for patch in listed(section) if patch["apiVersion"] == V1BETA4):
        message = (
            f"The config's {patch['field']} matches nothing before Kubernetes 1.31, and the image names no version."
        )
        found.append(warning("unmatched_patch", message, "Take its apiVersion out, so that it fits every version."))
    return found


def _review(record: Record, engine: EngineFacts, version: str) -> Iterator[Problem]:
    config, first = record.config, kubeadm.first_name(record)
    cluster = kubeadm.cluster_configuration(record, version, engine)
    shared = [cluster, *kubeadm.component_configurations(version, engine, record)]
    init, join = ({"apiVersion": cluster["apiVersion"], "kind": f"{kind}Configuration"} for kind in ("Init", "Join"))
    yield from _patches(config.cluster, "", [*shared, init, join])
    repeated = [{**patch, "field": ""} for patch in listed(config.nodes.get(first, {}))]
    for node in record.nodes:
        made = kubeadm.node_configurations(cluster, record, node, engine, tainted=True)
        own = config.nodes.get(node.name, {})
        if node.name != first:
            # Files often give every control plane the same patch, of which one copy is enough.
            own = {key: [p for p in own.get(key, ()) if {**p, "field": ""} not in repeated] for key in kubeadm.PATCHES}
        yield from _patches(own, node.name, [*shared, init] if node.name == first else [join])
        for phase in made[0].get("skipPhases", ()) if node.name == first else ():
            if phase not in _SKIPPABLE:
                message = f"The config's skipPhases has no effect on {phase}, which the cluster needs."
                yield warning("ignored_field", message, _REMEDY)
    if at(cluster, "etcd.local.dataDir") not in (None, "/var/lib/etcd"):
        message = "The config moves etcd's dataDir, where restoring, recovering and joining again do not look."
        yield warning("etcd_data_moved", message, "Leave dataDir out, unless the cluster is a disposable one.")
    for index, patch in enumerate(config.cluster.get(containerd.MERGES, ())):
        if patch.get("version", _CONTAINERD_FORMAT) != _CONTAINERD_FORMAT:
            message = (
                f"The config's {containerd.MERGES}[{index}] is for version {patch['version']} of containerd's file"
            )
            yield warning("unmatched_patch", f"{message}, and kind's images have version 2.", _REMEDY)


def _patches(section: Section, node: str, documents: list[Document]) -> Iterator[Problem]:
    for patch in listed(section):
        name = f"{patch['field']}{f' of {node}' if node else ''}"
        target = next((document for document in documents if matches(patch, document, section)), None)
        if target is None:
            selector = " ".join(filter(None, (patch["apiVersion"], patch["kind"] or "no kind")))
            there = ", ".join(f"{document['apiVersion']} {document['kind']}" for document in documents)
            message = f"The config's {name}, for {selector}, matches nothing. The documents there are {there}."
            yield warning("unmatched_patch", message, _REMEDY, node or None)
            continue
        for key in _unknown_fields(patch, target):
            message = f"The config's {name} sets {key}, which {target['apiVersion']} {target['kind']} does not have."
            yield warning("ignored_field", message, _REMEDY, node or None)


def _unknown_fields(patch: Patch, target: Document) -> list[str]:
    if target["kind"] not in _FIELDS:
        return []
    body, always, later = patch.get("merge", {}), _FIELDS[target["kind"]], _NEW_IN_V1BETA4[target["kind"]]
    old = target["apiVersion"] == V1BETA3
    gone = [] if old else [path for path in ("apiServer.timeoutForControlPlane", "discovery.timeout") if at(body, path)]
    return [*(key for key in body if key not in f"{always} {'' if old else later}".split()), *gone]
