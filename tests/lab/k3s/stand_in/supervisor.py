"""Port 6443. HAProxy ends TLS and passes the API on; k3s's own paths are answered here."""

from __future__ import annotations

import base64
import json
import socketserver
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from . import datastore, passwords, pki, secrets_encrypt
from .control_plane import API_ADDRESS, serving_hosts
from .runtime import HOME, RetryError, background, log, supervise, template, write

RUN = Path("/run/k3s/supervisor")
AGENT_SETTINGS = ("disable-kube-proxy", "https-listen-port")


class RefusalError(Exception):
    """Holds a status code and a message."""


class Routes:
    def __init__(self, server):
        self.server = server
        self.options = server.options

    def answer(self, path, headers):
        if path == "/ping":
            return "pong"
        if path == "/cacerts":
            return (self.options.tls / "server-ca.crt").read_text()
        if path.startswith("/db/"):
            return self.database(path, headers)
        name = path.removeprefix("/v1-k3s/")
        if name == "server-bootstrap":
            return self.bootstrap(headers)
        if not headers.get("X-Remote-User", "").startswith("system:node:"):
            self.require(headers, "server", "node")
        if name.endswith(".crt"):
            return self.certificate(name.removesuffix(".crt"), headers)
        routes = {"readyz": self.readyz, "config": self.config, "apiservers": self.apiservers}
        if name not in routes:
            raise RefusalError(404, "page not found")
        return routes[name]()

    def change(self, path, headers, body):
        self.require(headers, "server")
        if path == secrets_encrypt.PATH:
            return self.encrypt(json.loads(body))
        if path != "/v1-k3s/token":
            raise RefusalError(404, "page not found")
        self.readyz()
        self.server.rotate_token(json.loads(body)["newToken"])
        return "ok"

    def encrypt(self, request):
        self.readyz()
        try:
            secrets_encrypt.Stages(self.server).serve(request)
        except RetryError as error:
            raise RefusalError(400, secrets_encrypt.logged(error)) from None
        return "{}"

    def require(self, headers, *users):
        credentials = {
            "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode(): user
            for user, password in self.server.passwords.items()
        }
        user = credentials.get(headers.get("Authorization"))
        if user not in users:
            known = user or headers.get("X-Remote-User")
            raise RefusalError(403, "forbidden") if known else RefusalError(401, "not authorized")

    def readyz(self):
        if not self.server.ready.is_set():
            raise RefusalError(503, "runtime core not ready")
        return "ok"

    def config(self):
        return json.dumps(self.options.critical() | {name: self.options[name] for name in AGENT_SETTINGS})

    def apiservers(self):
        self.readyz()
        subsets = self.server.api.call("GET", "/api/v1/namespaces/default/endpoints/kubernetes").get("subsets", [])
        return json.dumps(
            [f"{entry['ip']}:{subset['ports'][0]['port']}" for subset in subsets for entry in subset["addresses"]]
        )

    def bootstrap(self, headers):
        self.require(headers, "server")
        if not self.server.member:
            log("warning", "Received HTTP bootstrap request, but embedded etcd is not enabled.")
            raise RefusalError(400, "etcd disabled")
        return json.dumps(datastore.export_keys(self.options))

    def database(self, path, headers):
        if not self.server.member:
            raise RefusalError(400, "etcd datastore disabled")
        if not is_local(headers):
            self.require(headers, "server")
        if path != "/db/info":
            raise RefusalError(404, "page not found")
        try:
            return self.server.member.describe()
        except RetryError as error:
            raise RefusalError(500, f"failed to get etcd MemberList: {error}") from None

    def certificate(self, name, headers):
        tls = self.options.tls
        if name in {"client-ca", "server-ca"}:
            return (tls / f"{name}.crt").read_text()
        if name in {"client-kube-proxy", "client-k3s-controller"}:
            return "".join(pki.issue(tls / "client-ca", name.replace("client-", "system:")))
        if name == "client-kubelet":
            return "".join(pki.issue(tls / "client-ca", f"system:node:{self.admit(headers)}", "system:nodes"))
        if name == "serving-kubelet":
            node = self.admit(headers)
            hosts = [node, "localhost", "127.0.0.1", *headers.get("K3s-Node-IP", "").split(",")]
            return "".join(pki.issue(tls / "server-ca", node, hosts=hosts))
        raise RefusalError(404, "page not found")

    def admit(self, headers):
        node, password = headers.get("K3s-Node-Name"), headers.get("K3s-Node-Password")
        if not node or not password:
            raise RefusalError(400, "node name or password not set")
        # A server's own kubelet cannot wait for the API. Its password is checked later, to no effect.
        if node != self.options.node_name or not is_local(headers):
            self.readyz()
            if not passwords.verify(self.server.api, node, password):
                raise RefusalError(403, f"unable to verify password for node {node}: hash does not match")
        return node


def is_local(headers):
    return headers.get("X-Forwarded-For", "").startswith("127.")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(self.server.routes.answer)

    def do_PUT(self):
        self.reply(self.server.routes.change, self.rfile.read(int(self.headers["Content-Length"])))

    def reply(self, route, *body):
        try:
            status, text = 200, route(self.path.partition("?")[0], self.headers, *body)
        except (RefusalError, RetryError) as error:
            status, message = error.args if isinstance(error, RefusalError) else (503, str(error))
            failure = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "message": message, "code": status}
            text = json.dumps(failure)
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if text[0] in "{[" else "text/plain")
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


def start(server):
    options = server.options
    write(RUN / "serving.pem", "".join(pki.issue(options.tls / "server-ca", "k3s", "k3s", serving_hosts(options))))
    write(RUN / "proxy.pem", "".join(pki.issue(options.tls / "request-header-ca", "system:auth-proxy")))
    settings = template(
        "haproxy.cfg",
        run=RUN,
        tls=options.tls,
        bind=options["bind-address"],
        port=options["https-listen-port"],
        api_address=API_ADDRESS,
    )
    (RUN / "socket").unlink(missing_ok=True)
    listener = socketserver.ThreadingUnixStreamServer(str(RUN / "socket"), Handler)
    listener.socket.listen(128)
    listener.routes = Routes(server)
    background(listener.serve_forever)
    supervise(HOME / "haproxy", ["-db", "-f", write(RUN / "haproxy.cfg", settings)])
