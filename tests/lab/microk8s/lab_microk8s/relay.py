"""Passes connections on to the first server that accepts them."""

from __future__ import annotations

import contextlib
import socket
import threading
import time

from stand_in.balancer import copy
from stand_in.runtime import background


class Relay:
    def __init__(self, listener, targets, patience=0):
        """`targets` returns (host, port) pairs. A client is kept for `patience` seconds while none accepts."""
        self.targets = targets
        self.patience = patience
        self.failed = {}
        background(self.accept, listener)

    def accept(self, listener):
        while True:
            background(self.carry, listener.accept()[0])

    def dial(self):
        deadline = time.monotonic() + self.patience
        while True:
            for target in sorted(self.targets(), key=lambda target: self.failed.get(target, 0)):
                try:
                    server = socket.create_connection(target, timeout=1)
                except OSError:
                    self.failed[target] = time.monotonic()
                    continue
                self.failed.pop(target, None)
                server.settimeout(None)
                # A host that lost power sends no reset.
                server.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                for option, value in (("KEEPIDLE", 5), ("KEEPINTVL", 2), ("USER_TIMEOUT", 8000), ("NODELAY", 1)):
                    server.setsockopt(socket.IPPROTO_TCP, getattr(socket, f"TCP_{option}"), value)
                return server
            if time.monotonic() >= deadline:
                return None
            time.sleep(0.3)

    def carry(self, client):
        with client:
            with contextlib.suppress(OSError):
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            server = self.dial()
            if server:
                with server:
                    replies = threading.Thread(target=copy, args=(server, client), daemon=True)
                    replies.start()
                    copy(client, server)
                    replies.join()
