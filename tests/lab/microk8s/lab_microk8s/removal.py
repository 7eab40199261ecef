"""The commands leave and remove-node."""

from __future__ import annotations

import argparse
import contextlib

from stand_in.runtime import RetryError
from stand_in.web import internal_address

from . import api, certs, dqlite, host
from .join import give_up_own_cluster
from .layout import ARGS, CERTS, SNAP, ExitError, lock, locked, read, unlock, write


def split_members():
    """This node's entries in dqlite, and the others."""
    own = {"127.0.0.1", *host.addresses()}
    members = dqlite.members()
    return [m for m in members if dqlite.ip_of(m) in own], [m for m in members if dqlite.ip_of(m) not in own]


def remove_member(member):
    try:
        dqlite.shell(f".remove {member['Address']}")
    except RetryError as error:
        raise ExitError(2, f"Contacting node {member['Address']} failed. Error:\n{error}") from None


def leave_as_worker():
    print("Configuring services.", flush=True)
    lock("no-apiserver-proxy")
    host.service("stop", "apiserver-proxy")
    give_up_own_cluster()
    (CERTS / "ca.remote.crt").unlink()
    for name in ("kubelet", "kube-proxy"):
        write(ARGS / name, read(SNAP / "default-args" / name))
    unlock("clustered.lock", "no-k8s-dqlite")


def leave_as_control_plane():
    own, others = split_members()
    # Only dqlite's members count, so nothing stops a sole control plane that has workers.
    if others and any(member["Role"] == 0 for member in own) and not any(member["Role"] == 0 for member in others):
        raise ExitError(3, "This node holds the only copy of the Kubernetes database, so it cannot leave the cluster.")
    give_up_own_cluster()
    if own and others:
        # The others may have to elect a leader first.
        api.wait(dqlite.try_members, 10)
        remove_member(own[0])


def leave(words):
    argparse.ArgumentParser("microk8s leave").parse_args(words)
    if not locked("no-cert-reissue"):
        raise ExitError(1, "This MicroK8s deployment is not acting as a node in a cluster.")
    if locked("clustered.lock"):
        leave_as_worker()
    else:
        leave_as_control_plane()
    print("Generating new cluster certificates.", flush=True)
    former = [read(dqlite.BACKUP / f"cluster.{part}") for part in ("crt", "key")]
    dqlite.initialise(pair=former if all(former) else None)
    certs.issue_clients()
    unlock("no-cert-reissue")
    host.service("restart", "k8s-dqlite", "kubelite", "apiserver-kicker")
    print("Waiting for node to start.", flush=True)
    api.wait(api.answers, 60)


def find_node(wanted):
    with contextlib.suppress(RetryError):
        for node in api.nodes():
            if wanted in {node["metadata"]["name"], internal_address(node)}:
                return node
    return None


def members_at(ip):
    return [member for member in split_members()[1] if dqlite.ip_of(member) == ip]


def remove_node(words):
    if not 1 <= len(words) <= 2 or words[0].startswith("-") or words[1:] not in ([], ["--force"]):
        raise ExitError(1, "Usage: microk8s remove-node NAME|IP [--force]")
    wanted, force = words[0], len(words) == 2
    node = find_node(wanted)
    if not node:
        print(f"Node {wanted} does not exist in Kubernetes.")
        if force:
            print(f"Attempting to remove {wanted} from dqlite.")
            for member in members_at(wanted):
                print("Removing node entry found in dqlite.")
                remove_member(member)
        raise ExitError(1)
    name = node["metadata"]["name"]
    for member in members_at(internal_address(node)):
        if not force:
            advice = "Run 'microk8s leave' on it first, or add '--force' if it is gone for good."
            raise ExitError(1, f"Removal failed. Node {name} is registered with dqlite. {advice}")
        remove_member(member)
    api.kubectl("delete", "node", name)
