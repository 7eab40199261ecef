"""The command join, which checks as little as the real one."""

from __future__ import annotations

import argparse
import http.client
import ipaddress
import json
import shutil
import ssl
import urllib.request

from . import api, certs, dqlite, host, proxy, tokens
from .layout import ARGS, CERTS, CNI_CONFIG, DB, ExitError, lock, node_name, set_flags, unlock, write

WORKER_LABELS = "microk8s.io/cluster=true,node.kubernetes.io/microk8s-worker=microk8s-worker"


def unverified():
    """Trust rests on the check in the connection string, if there is one."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def split(connection):
    try:
        endpoint, token, *check = connection.split("/")
        ip, port = endpoint.split(":")
        ipaddress.IPv4Address(ip)
        if not token or len(check) > 1 or not 0 < int(port) < 65536:
            raise ValueError
    except ValueError:
        raise ExitError(1, "Invalid connection: expected IP:PORT/TOKEN[/CHECK]") from None
    return ip, int(port), token, "".join(check)


def ask_to_join(ip, port, check, request):
    connection = http.client.HTTPSConnection(ip, port, context=unverified())
    try:
        connection.connect()
        if check and check != certs.check_of(connection.sock.getpeercert(binary_form=True)):
            raise ExitError(4, "Joining cluster failed. Could not verify the identity of " + ip)
        connection.request("POST", "/cluster/api/v2.0/join", json.dumps(request))
        response = connection.getresponse()
        reply = json.load(response)
    except ssl.SSLError as error:
        raise ExitError(4, f"Peer node verification failed ({error}).") from None
    except http.client.HTTPException as error:
        raise ExitError(5, f"Please ensure the master node is reachable. {error}") from None
    if response.status != 200:
        raise ExitError(6, f"Connection failed. {reply['error']} ({response.status}).")
    return reply


def fetch_pairs(ip, port, token):
    """Unlike the first request, this one obeys https_proxy."""
    body = json.dumps({"token": token, "hostname": node_name(), "addresses": host.addresses()}).encode()
    with urllib.request.urlopen(f"https://{ip}:{port}/cluster/api/v1.0/sign-cert", body, context=unverified()) as reply:
        return json.load(reply)


def give_up_own_cluster():
    host.service("stop", "kubelite")
    host.service("stop", "k8s-dqlite")
    host.kill_containers()
    # These hold addresses of the old cluster's pods, which the next one hands out on other nodes.
    CNI_CONFIG.unlink(missing_ok=True)
    host.unplug_pods()


def take_settings(reply):
    write(ARGS / "kubelet", reply["kubelet_args"])
    own = {"--node-ip": reply["address"]} if "--node-ip" in reply["kubelet_args"] else {}
    set_flags("kubelet", own | {"--hostname-override": None})
    set_flags("kube-apiserver", reply["api_flags"])
    set_flags("kube-proxy", {"--cluster-cidr": reply["cluster_cidr"]})
    write(tokens.CALLBACK, reply["callback_token"])


def become_worker(reply, ip, pairs):
    give_up_own_cluster()
    write(CERTS / "ca.remote.crt", reply["ca"])
    set_flags("kubelet", {"--client-ca-file": "${SNAP_DATA}/certs/ca.remote.crt", "--node-labels": WORKER_LABELS})
    lock("clustered.lock", "no-k8s-dqlite", "no-cert-reissue")
    unlock("no-apiserver-proxy")
    for name, pair in pairs.items():
        certs.save(CERTS / name, pair)
        certs.write_kubeconfig(name, name)
    proxy.save([f"{ip}:{reply['api_flags']['--secure-port']}"])
    host.service("restart", "apiserver-kicker", "apiserver-proxy", "kubelite")
    print("\nThe node has joined the cluster and will appear in the nodes list in a few seconds.\n")


def become_control_plane(reply):
    give_up_own_cluster()
    for name, content in (reply["keys"] | {"ca.crt": reply["ca"]}).items():
        write(CERTS / name, content)
    certs.issue_server()
    certs.issue_clients()
    shutil.rmtree(dqlite.BACKUP, ignore_errors=True)
    DB.rename(dqlite.BACKUP)
    dqlite.initialise(f"{reply['address']}:{dqlite.PORT}", reply["voters"], reply["cluster_pair"])
    host.service("start", "k8s-dqlite")
    print("Waiting for this node to finish joining the cluster. ..", flush=True)
    # Success is reported whatever the outcome.
    api.wait(lambda: reply["address"] in map(dqlite.ip_of, dqlite.try_members()), 30)
    host.service("start", "kubelite")
    lock("no-cert-reissue")


def join(words):
    parser = argparse.ArgumentParser("microk8s join")
    parser.add_argument("connection")
    for name in ("--worker", "--controlplane", "--skip-verify", "--disable-low-memory-guard"):
        parser.add_argument(name, action="store_true")
    options = parser.parse_args(words)
    ip, port, token, check = split(options.connection)
    lock("join-in-progress")
    print(f"Contacting cluster at {ip}", flush=True)
    request = {"token": token, "hostname": node_name(), "port": tokens.agent_port(), "worker": options.worker}
    reply = ask_to_join(ip, port, "" if options.skip_verify else check, request)
    if options.controlplane:
        raise ExitError(1, "Joining process failed. The cluster did not answer as it would to a worker.")
    host.load_conntrack()
    take_settings(reply)
    if options.worker:
        become_worker(reply, ip, fetch_pairs(ip, port, token))
    else:
        become_control_plane(reply)
    unlock("join-in-progress")
    print("Successfully joined the cluster.")
