"""k3s's own controllers. Those that it elects a leader for run where etcd's leader is."""

from __future__ import annotations

import time

from . import passwords
from .runtime import RetryError, background, info, log, retry
from .web import follow_nodes, internal_address

ETCD_ROLE = "node-role.kubernetes.io/etcd"
NAME, ADDRESS, REMOVE, REMOVED = (
    f"etcd.k3s.cattle.io/{key}" for key in ("node-name", "node-address", "remove", "removed-node-name")
)
NODE_FINALIZER = "wrangler.cattle.io/node"
ETCD_FINALIZER = "wrangler.cattle.io/managed-etcd-controller"
COREDNS = "/api/v1/namespaces/kube-system/configmaps/coredns"


def now():
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


def leaving(node):
    return "deletionTimestamp" in node["metadata"]


def with_node(text, node):
    """NodeHosts with this node's line put right. Rewriting it keeps only one line for each address."""
    name, address = node["metadata"]["name"], internal_address(node)
    lines = [fields for fields in map(str.split, text.splitlines()) if len(fields) > 1]
    own = [fields[0] for fields in lines if fields[1] == name]
    if not address or own == ([] if leaving(node) else [address]):
        return text
    by_address = {fields[0]: fields[1:] for fields in lines if fields[1] != name}
    if not leaving(node):
        by_address[address] = [name]
    return "".join(f"{key} {' '.join(names)}\n" for key, names in sorted(by_address.items()))


class Controllers:
    def __init__(self, options, api, member):
        self.options = options
        self.api = api
        self.member = member

    def amend(self, node, **metadata):
        self.api.amend(f"/api/v1/nodes/{node['metadata']['name']}", node, {"metadata": metadata})

    def check_own_password(self):
        name = self.options.node_name
        if not passwords.verify(self.api, name, passwords.own()):
            message = f"Deferred node password secret validation failed: unable to verify password for node {name}"
            log("warning", message)
            event = {
                "metadata": {"generateName": f"{name}."},
                "involvedObject": {"kind": "Node", "name": name},
                "type": "Warning",
                "reason": "NodePasswordValidationFailed",
                "message": message,
                "lastTimestamp": now(),
            }
            self.api.call("POST", "/api/v1/namespaces/default/events", event)

    def label_own_node(self, nodes):
        labels = {f"node-role.kubernetes.io/{role}": "true" for role in ("control-plane", "master")}
        annotations = {}
        if self.member:
            labels[ETCD_ROLE] = "true"
            annotations = {NAME: self.member.name, ADDRESS: self.options.address}
        for node in nodes:
            metadata = node["metadata"]
            present = metadata.get("labels", {}) | metadata.get("annotations", {})
            if metadata["name"] == self.options.node_name and not (labels | annotations).items() <= present.items():
                self.amend(node, labels=labels, annotations=annotations)

    def manage_nodes(self, nodes):
        if self.member and not self.member.leads():
            return
        for step, subject in [(self.write_hosts, nodes), *((self.manage_node, node) for node in nodes)]:
            try:
                step(subject)
            except RetryError as error:
                log("error", f"error syncing nodes: {error}, requeuing")

    def write_hosts(self, nodes):
        config_map = None if "coredns" in self.options["disable"] else self.api.find(COREDNS)
        if config_map:
            before = text = config_map.get("data", {}).get("NodeHosts", "")
            for node in nodes:
                text = with_node(text, node)
            if text != before:
                self.api.amend(COREDNS, config_map, {"data": {"NodeHosts": text}})
                info("Updated coredns NodeHosts entries")

    def manage_node(self, node):
        metadata = node["metadata"]
        held = metadata.get("finalizers", [])
        ours = [NODE_FINALIZER, *([ETCD_FINALIZER] if self.member else [])]
        is_member = self.member and ETCD_ROLE in metadata.get("labels", {})
        if leaving(node):
            if set(ours) & set(held):
                passwords.forget(self.api, metadata["name"])
                if is_member and not metadata.get("annotations", {}).get(REMOVED):
                    self.remove_member(node)
                self.amend(node, finalizers=[name for name in held if name not in ours])
        elif not set(ours) <= set(held):
            self.amend(node, finalizers=list(dict.fromkeys(held + ours)))
        elif is_member and not self.heed_annotation(node):
            self.report_voter(node)

    def remove_member(self, node):
        annotations = node["metadata"].get("annotations", {})
        if NAME not in annotations or ADDRESS not in annotations:
            raise RetryError(f"node name or address annotation for node {node['metadata']['name']} not found")
        self.member.remove_peer(annotations[NAME], annotations[ADDRESS])

    def heed_annotation(self, node):
        """Return whether the Node was changed."""
        annotations = node["metadata"].get("annotations", {})
        if REMOVE in annotations and REMOVED in annotations:
            if annotations.get(NAME, annotations[REMOVED]) == annotations[REMOVED]:
                return False
            # It has joined again under another name.
            self.amend(node, annotations={REMOVE: "false", REMOVED: None})
            return True
        if annotations.get(REMOVE, "").lower() != "true":
            return False
        self.remove_member(node)
        self.amend(node, annotations={REMOVED: annotations[NAME], NAME: None, ADDRESS: None})
        return True

    def report_voter(self, node):
        name = node["metadata"].get("annotations", {}).get(NAME)
        member = next((member for member in self.member.gateway.members() if member.get("name", "") == name), None)
        conditions = {condition["type"]: condition for condition in node["status"].get("conditions", [])}
        if member is None:
            reason = "NotAMember"
        elif conditions.get("Ready", {}).get("status") == "Unknown":
            reason = "Unhealthy"
        else:
            reason = "MemberIsLearner" if member.get("isLearner") else "MemberNotLearner"
        if conditions.get("EtcdIsVoter", {}).get("reason") != reason:
            condition = {"type": "EtcdIsVoter", "status": str(reason == "MemberNotLearner"), "reason": reason}
            condition |= {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
            path = f"/api/v1/nodes/{node['metadata']['name']}/status"
            change = {"status": {"conditions": [condition]}}
            self.api.call("PATCH", path, change, "application/strategic-merge-patch+json")


def start(options, api, member):
    controllers = Controllers(options, api, member)
    if not options["disable-agent"]:
        background(retry, "Waiting to verify the node password", controllers.check_own_password)
    follow_nodes(api, controllers.label_own_node, controllers.manage_nodes)
