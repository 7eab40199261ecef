"""An agent's way to the servers: a relay on loopback that remembers their addresses across restarts."""

from __future__ import annotations

import contextlib
import json
import socket
import threading
from urllib.parse import urlsplit

from .runtime import FatalError, background, info, write


def copy(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
    for end in (source, sink):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


class Balancer:
    def __init__(self, options):
        self.server_url = options["server"]
        if not self.server_url.startswith("https://"):
            raise FatalError(f"only https:// URLs are supported, invalid scheme: {self.server_url}")
        self.file = options.agent_dir / "etc/k3s-agent-load-balancer.json"
        saved = json.loads(self.file.read_text()) if self.file.exists() else {}
        self.addresses = saved["ServerAddresses"] if saved.get("ServerURL") == self.server_url else []
        self.current = None
        self.url = f"https://127.0.0.1:{options['lb-server-port']}"
        background(self.accept, socket.create_server(("127.0.0.1", int(options["lb-server-port"]))))

    def update(self, addresses):
        if addresses and addresses != self.addresses:
            self.addresses = addresses
            write(self.file, json.dumps({"ServerURL": self.server_url, "ServerAddresses": addresses}))
            info(f"Updated load balancer k3s-agent-load-balancer server addresses -> [{' '.join(addresses)}]")

    def accept(self, listener):
        while True:
            background(self.relay, listener.accept()[0])

    def dial(self):
        known = sorted(self.addresses, key=lambda address: address != self.current)
        for address in [*known, urlsplit(self.server_url).netloc]:
            target = urlsplit(f"//{address}")
            with contextlib.suppress(OSError):
                server = socket.create_connection((target.hostname, target.port or 443), timeout=2)
                server.settimeout(None)
                # A server that was unplugged sends no reset.
                server.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, 10000)
                self.current = address
                return server
        return None

    def relay(self, client):
        with client:
            server = self.dial()
            if server:
                with server:
                    for end in (client, server):
                        end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    replies = threading.Thread(target=copy, args=(server, client), daemon=True)
                    replies.start()
                    copy(client, server)
                    replies.join()
