"""The daemon cluster-agent: admits nodes, takes flags from other nodes, and applies launch configurations."""

from __future__ import annotations

import json
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml
from stand_in.runtime import RetryError, background, info

from . import api, certs, dqlite, host, launch, tokens
from .layout import ARGS, CERTS, DB, ExitError, flag, lock, locked, read, set_flags, write

ONE_JOIN = threading.Lock()
# Tokens of admitted workers that have yet to fetch their certificates.
AWAITED = []


def resolves_to(name, ip):
    try:
        return ip in socket.gethostbyname_ex(name)[2]
    except OSError:
        return False


def vet(request, caller, own):
    if not tokens.consume(request["token"]):
        raise ExitError(500, "invalid token")
    if not locked("ha-cluster"):
        raise ExitError(501, "not possible to join: this is not a dqlite cluster")
    if request["port"] != tokens.agent_port():
        raise ExitError(502, f"the cluster agent port of the joining node must be {tokens.agent_port()}")
    if caller == own:
        raise ExitError(503, f"the joining node has the same IP ({caller}) as the node we contact")
    by_address = flag("kube-apiserver", "--kubelet-preferred-address-types", "").startswith("InternalIP")
    if not by_address and not resolves_to(request["hostname"], caller):
        raise ExitError(400, f"the hostname ({request['hostname']}) of the joining node does not resolve to {caller}")


def await_members(wanted=bool):
    """The members in cluster.yaml, which follows dqlite's own list every 30 seconds. No leader is asked."""
    if not api.wait(lambda: wanted(dqlite.load("cluster.yaml") or []), 30):
        raise ExitError(500, "failed to retrieve dqlite cluster nodes")
    return dqlite.load("cluster.yaml")


def join(request, caller, own):
    with ONE_JOIN:
        vet(request, caller, own)
        members = await_members()
        if caller in map(dqlite.ip_of, members):
            raise ExitError(500, f"the joining node ({caller}) is already known to dqlite")
        if [member["Address"] for member in members] == [dqlite.LOOPBACK]:
            write(DB / "update.yaml", yaml.safe_dump({"Address": f"{own}:{dqlite.PORT}"}))
            host.service("restart", "k8s-dqlite")
            members = await_members(lambda listed: listed and listed[0]["Address"] != dqlite.LOOPBACK)
        lock("no-cert-reissue")
    reply = {
        "address": caller,
        "ca": read(CERTS / "ca.crt"),
        "callback_token": read(tokens.CALLBACK),
        "kubelet_args": read(ARGS / "kubelet"),
        "api_flags": {key: flag("kube-apiserver", key) for key in ("--authorization-mode", "--secure-port")},
        "cluster_cidr": flag("kube-proxy", "--cluster-cidr"),
    }
    if request["worker"]:
        AWAITED.append(request["token"])
        return reply
    return reply | {
        "keys": {name: read(CERTS / name) for name in ("ca.key", "serviceaccount.key")},
        "cluster_pair": [read(DB / "cluster.crt"), read(DB / "cluster.key")],
        "voters": [member["Address"] for member in members if member["Role"] == 0],
    }


def sign(request, *_):
    if request["token"] not in AWAITED:
        raise ExitError(500, "invalid token")
    AWAITED.remove(request["token"])
    return certs.node_pairs(request["hostname"], request["addresses"])


def configure(request, *_):
    if request["callback"] != read(tokens.CALLBACK):
        raise ExitError(500, "invalid token")
    set_flags(request["file"], request["flags"])
    if request["restart"]:
        host.service("restart", "kubelite")
    return {}


ROUTES = {"/cluster/api/v2.0/join": join, "/cluster/api/v1.0/sign-cert": sign, "/cluster/api/v1.0/configure": configure}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, reply = 200, ROUTES[self.path](request, self.client_address[0], self.request.getsockname()[0])
        except ExitError as error:
            status, reply = error.status, {"error": str(error)}
        except (RetryError, KeyError, TypeError, ValueError) as error:
            status, reply = 500, {"error": repr(error)}
        body = json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


class Server(ThreadingHTTPServer):
    def finish_request(self, request, client_address):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        try:
            context.load_cert_chain(flag("cluster-agent", "--certfile"), flag("cluster-agent", "--keyfile"))
            with context.wrap_socket(request, server_side=True) as secured:
                super().finish_request(secured, client_address)
        except OSError as error:
            info(f"http: TLS error from {client_address[0]}: {error}")


def main():
    server = Server((flag("cluster-agent", "--bind", ":").rpartition(":")[0], tokens.agent_port()), Handler)
    background(launch.watch)
    server.serve_forever()
