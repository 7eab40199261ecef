"""The progress of a real engine's pull from a real registry."""

from __future__ import annotations

import json
import os
import re
import select
import socket
import subprocess
import sys
import tarfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

import pytest

from support.live.clusters import attempt, docker, eventually, free_port, served

MEGABYTES, PER_SECOND = 20, 4e6


@contextmanager
def slow_link(port):
    """On loopback the pull would end before its second line."""

    class Relay(BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
                other = {far: self.request, self.request: far}
                while data := (source := select.select(other, (), ())[0][0]).recv(65536):
                    other[source].sendall(data)
                    time.sleep(len(data) / PER_SECOND)

    with ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


@pytest.mark.extended
def test_a_pull_shows_its_megabytes_as_they_come(tmp_path):
    port = free_port()
    (tmp_path / "noise").write_bytes(os.urandom(MEGABYTES * 10**6))
    with tarfile.open(tmp_path / "layer.tar", "w") as layer:
        layer.add(tmp_path / "noise", "noise")
    with ExitStack() as stack:
        registry = docker("run", "--detach", f"--publish=127.0.0.1:{port}:5000", os.environ["EVENKEEL_REGISTRY_IMAGE"])
        stack.callback(docker, "rm", "--force", "--volumes", registry.strip())
        eventually(lambda: served(f"{port}/v2/"), 60)
        pushed, name = (f"127.0.0.1:{way}/noise:1" for way in (port, stack.enter_context(slow_link(port))))
        stack.callback(attempt, "docker", "rmi", pushed, name)
        docker("import", str(tmp_path / "layer.tar"), pushed)
        docker("push", pushed)
        docker("rmi", pushed)

        # It is no node image, so the preflight ends the task before anything is built.
        task = ["--module-name=evenkeel.kube.cluster", "--args", json.dumps({"name": "pulling", "image": name})]
        command = ["ansible", "localhost", *task, f"--extra-vars=ansible_python_interpreter={sys.executable}"]
        with subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
        ) as process:
            shown = [(time.monotonic(), line) for line in process.stderr if f" s  Pull {name}" in line]

    print(*shown, sep="\n")
    times, (*middle, unpacking, last) = zip(*shown)
    assert unpacking.endswith(f": {MEGABYTES}.0 MB downloaded, unpacking\n")
    assert last.startswith(" ✓ ")
    counts = [float(re.search(rf": ([\d.]+) of {MEGABYTES}\.0 MB, 0 of 1 layers\n", line)[1]) for line in middle]
    assert len(counts) >= 2
    assert counts == sorted(set(counts))
    # They came one by one, and not together at the end.
    assert times[-1] - times[0] > 2
