"""The plain words for each step. Results keep the steps' own names."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

# By a step's `action`. {node} stands for the subject in a step that has no node, and a part in brackets is left out
# of a step that lacks its value.
TITLES = {
    # The engine's host, the network and the containers
    "raise_limit": "Raise the limit {subject}",
    "pull_image": "Pull {subject}",
    "make_folder": "Create the folder {subject}",
    "record": "Save the cluster's settings",
    "create_network": "Create the network {subject}",
    "take_over": "Take over {node}",
    "attach": "Connect the containers to the network {subject}",
    "create_balancer": "Create the load balancer",
    "configure_balancer": "Configure the load balancer",
    "publish_ports": "Publish the ports",
    "connect_network": "Connect {node} to the other network",
    "disconnect_network": "Disconnect {node} from the other network",
    "create": "Create {node}",
    "recreate": "Give {node} a new container",
    "start": "Start {node}",
    "unpause": "Unpause {node}",
    "stop": "Stop {node}",
    "restart": "Restart {node}",
    "remove": "Remove {node}",
    "remove_container": "Remove {node}",
    "remove_volume": "Remove the data in {subject}",
    "remove_network": "Remove the network {subject}",
    "write_kubeconfig": "Write the kubeconfig",
    "remove_kubeconfig": "Remove the cluster from {subject}",
    # Nodes
    "make_authority": "Create the cluster's certificate authorities",
    "found": "Set up the control plane on {node}",
    "configure": "Configure Kubernetes on {node}",
    "finish": "Finish setting up {node}",
    "invite": "Create a join token[ on {node}]",
    "join": "Join {node} to the cluster",
    "mark": "Set the labels and taints of {node}",
    "open_control_planes": "Let pods run on the control planes",
    "reconfigure": "Apply the new settings to {node}",
    "restart_service": "Restart Kubernetes on {node}",
    "register_node": "Register {node} again",
    "repair_files": "Repair the files of {node}",
    "hand_over": "Move the datastore's leader away from {node}",
    "drain": "Drain {node}",
    "uncordon": "Uncordon {node}",
    "lift_cordons": "Uncordon the drained nodes",
    "release": "Prepare to remove {node}",
    "remove_node": "Delete the Node {node}",
    "await_ready": "Wait until pods can run[ on {node}]",
    # The cluster as a whole
    "repair_addresses": "Repair the nodes' addresses",
    "readdress_nodes": "Give the Nodes their new addresses",
    "move_endpoint": "Point the nodes at the load balancer",
    "keep_host_names": "Keep the cluster's host names in its DNS",
    "restore_addon": "Restore the add-on {subject}",
    "restart_pods": "Restart the pods[ of {subject}]",
    "apply_manifests": "Apply the manifests",
    "await_manifests": "Wait for the manifests' workloads",
    "renew": "Renew the certificates of {node}",
    "renew_certificates": "Issue new certificates[ on {node}]",
    "issue_certificates": "Issue certificates[ on {node}]",
    # The datastore
    "await_datastore": "Wait for the datastore",
    "migrate_datastore": "Move the data from SQLite to etcd",
    "recover": "Rebuild the datastore from its newest copy",
    "clear_alarm": "Free space in etcd and clear its alarm",
    "defragment": "Defragment etcd[ on {node}]",
    "add_learner": "Add {subject} to etcd as a learner",
    "update_peer_urls": "Update the peer URLs of {node}",
    "promote": "Promote {node} to a voting member",
    "remove_member": "Remove {node} from the datastore",
    "await_member": "Wait for the datastore's member[ on {node}]",
    "await_election": "Wait for the datastore to elect a leader",
    "set_data_aside": "Set the datastore's files aside[ on {node}]",
    # Backups and upgrades
    "snapshot": "Save a snapshot[ to {subject}]",
    "fetch_snapshot": "Fetch the snapshot",
    "check_space": "Check the free space[ on {node}]",
    "unpack": "Unpack the snapshot[ on {node}]",
    "halt": "Stop Kubernetes on {node}",
    "find_volumes": "Find the data of persistent volumes",
    "restore": "Restore the snapshot[ ({node})]",
    "stop_pods": "Stop the system's pods and those with volumes on {node}",
    "prepare_node": "Prepare {node} for the snapshot",
    "restore_keys": "Issue certificates for {node} from the snapshot's CA",
    "load_volumes": "Load the snapshot's volumes",
    "load_images": "Load the snapshot's images",
    "resume": "Start Kubernetes on {node}",
    "move_workloads": "Hand the restored workloads to the nodes",
    "await_workloads": "Wait for the restored workloads",
    "settle": "Adapt the restored data to the nodes",
    "rejoin": "Join {node} to the cluster again",
    "finish_restore": "Finish the restore",
    "begin_upgrade": "Begin the upgrade[ to {subject}]",
    "stage": "Prepare the new version[ from {subject}]",
    "upgrade": "Upgrade {node}",
    "roll_back": "Give {node} its old image back",
    "take_name": "Rename the new container to {node}",
    "confirm_upgrade": "Confirm the upgrade of {node}",
    "finish_upgrade": "Finish the upgrade",
    # Images and registries
    "load_image": "Load {subject} into {node}",
    "tag_image": "Tag {subject} in {node}",
    "remove_image": "Remove {subject} from {node}",
    "create_registry": "Create the registry {node}",
    "remove_registry": "Remove the registry {node}",
    "attach_registry": "Connect the registry {subject}",
    "detach_registry": "Disconnect the registry {subject}",
    "configure_registries": "Configure the registries of {node}",
    "announce_registry": "Announce the registry in the cluster",
    # DNS records and diagnostics
    "write_records": "Write the DNS records",
    "write_node_hosts": "Write the DNS records into /etc/hosts of {node}",
    "restore_records": "Restore the DNS records",
    "try_config": "Try the records in a spare CoreDNS",
    "await_dns": "Wait until DNS answers",
    "collect": "Collect the logs and state of {node}",
    "write_archive": "Write the archive {subject}",
    # Hosts
    "set_proxy": "Set the proxy of {subject}",
    "start_at_boot": "Have {subject} start its clusters at boot",
    "enable": "Enable {subject}",
    "install": "Install {node}",
    "observe": "Read the state of {node}",
    "take_turn": "Lock {node}",
    "listen": "Open test ports on {node}",
    "probe_ports": "Probe the ports from {node}",
    "stop_listening": "Close the test ports on {node}",
    "prepare": "Prepare {node}",
    "resolve_version": "Look up the version to install",
    "stage_token": "Store the new token on {node}",
    "rotate_token": "Rotate the token",
    "switch_token": "Switch {node} to the new token",
    "prepare_encryption": "Prepare to encrypt Secrets",
    "encrypt_secrets": "Encrypt the Secrets",
    "configure_keepalived": "Configure keepalived on {node}",
    "remove_keepalived": "Remove keepalived from {node}",
    "await_virtual_address": "Wait for the virtual address",
    "set_addon": "Set up an add-on",
    "reboot": "Reboot {node}",
    "uninstall": "Uninstall Kubernetes from {node}",
    "await_service": "Wait for Kubernetes on {node}",
}
_MOST_NAMED = 3
# Beside a tag, it only makes the line wrap.
_DIGEST = re.compile(r"@sha256:[0-9a-f]{64}")


def title(action: str, targets: Sequence[tuple[str, str]], *, in_full: bool = False) -> str:
    """Returns the words for steps of one action that run together. `targets` has the node and the subject of each."""
    subjects = listed((_DIGEST.sub("", subject) for _node, subject in targets), in_full=in_full)
    values = {"node": listed((node for node, _subject in targets), in_full=in_full) or subjects, "subject": subjects}
    template = TITLES.get(action) or f"{action.replace('_', ' ').capitalize()} {{node}}"
    template = re.sub(r"\[([^{]*\{(\w+)\}[^]]*)\]", lambda part: part[1] if values[part[2]] else "", template)
    return " ".join(template.format(**values).split())


def listed(names: Iterable[str], *, in_full: bool = False) -> str:
    """Returns the names as a phrase, which counts them if they are many, unless they are wanted `in_full`."""
    *first, last = sorted(set(filter(None, names))) or [""]
    if len(first) >= _MOST_NAMED and not in_full:
        return f"{first[0]} and {len(first)} more"
    return f"{', '.join(first)} and {last}" if first else last
