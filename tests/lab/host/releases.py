"""Usage: releases.py ADDRESS PORT FOLDER. Serves FOLDER/VERSION/FILE as k3s's releases, and channels that name them."""

from __future__ import annotations

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

RELEASES = "/k3s-io/k3s/releases"
CHANNELS = "/v1-release/channels"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = unquote(urlsplit(self.path).path).rstrip("/")
        folder = self.server.folder
        versions = sorted(release.name for release in folder.iterdir())
        channels = {name.rpartition(".")[0]: name for name in versions}
        # A release of a later minor version is only for the tests that name it.
        channels |= {"stable": versions[0], "latest": channels[versions[0].rpartition(".")[0]]}
        files = {f"{RELEASES}/download/{file.relative_to(folder)}": file for file in folder.glob("*/*")}
        parent, _, name = path.rpartition("/")
        if path in files:
            self.answer(200, "application/octet-stream", files[path].read_bytes())
        elif path == CHANNELS:
            data = [{"id": key, "type": "channel", "name": key, "latest": value} for key, value in channels.items()]
            self.answer(200, "application/json", json.dumps({"type": "collection", "data": data}).encode())
        elif parent == CHANNELS and name in channels:
            self.answer(302, "text/html", b"", f"http://{self.headers['Host']}{RELEASES}/tag/{channels[name]}")
        elif parent == f"{RELEASES}/tag" and name in versions:
            self.answer(200, "text/html", f"<title>Release {name}</title>\n".encode())
        else:
            self.answer(404, "text/plain", b"Not Found")

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, kind, body, location=None):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


class Server(ThreadingHTTPServer):
    request_queue_size = 64
    folder = Path(sys.argv[3])


Server((sys.argv[1], int(sys.argv[2])), Handler).serve_forever()
