"""Whole modules with nothing that works behind them: one clear message each, and no traceback."""

from __future__ import annotations

import socket
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from support.modules import Running, codes, fail


def message(result):
    assert result["failed"]
    assert not result["changed"]
    assert result["steps"] == []
    assert "\n" not in result["msg"]
    return result["msg"]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"name": "my cluster"}, "The cluster name 'my cluster' is not valid"),
        ({"control_planes": 0}, "control_planes must be from 1 to 9, not 0."),
        ({"agents": -1}, "workers must be from 0 to 400, not -1."),
        ({"api_port": 70000}, "The api_port 70000 is not a number from 1 to 65535."),
        ({"ports": ["80"]}, "The ports entry '80' is not valid"),
        ({"subnet": "10.0.0.0/33"}, "The subnet '10.0.0.0/33' is not an IPv4 range"),
        ({"image": "Kindest Node"}, "The image 'Kindest Node' is not valid"),
        ({"image": "node:v1.31.4", "version": "1.3"}, "The tag of the image node:v1.31.4 is not the version 1.3."),
        ({"timeout": 0}, "timeout must be from 1 to 604800 seconds, not 0."),
    ],
    ids=lambda value: "+".join(value) if isinstance(value, dict) else "",
)
def test_a_bad_option_is_refused_before_the_engine_is_needed(arguments, expected):
    assert message(fail("cluster", **{"name": "demo", **arguments})).startswith(expected)


@pytest.mark.parametrize(
    ("module", "arguments"),
    [
        ("cluster", {"name": "demo"}),
        ("node", {"cluster": "demo", "name": "extra"}),
        ("etcd_member", {"cluster": "demo", "name": "extra"}),
        ("coredns_hosts", {"cluster": "demo", "hosts": {"db.test": "192.0.2.1"}}),
        ("cluster_info", {}),
    ],
)
def test_no_engine(module, arguments):
    result = fail(module, **arguments)
    assert codes(result) == {"no_engine"}
    assert "none.sock. The engine failed to answer: [Errno 2] No such file or directory." in message(result)


@pytest.mark.parametrize(
    ("missing", "package", "module", "arguments"),
    [
        ("docker", "docker", "cluster", {"name": "demo"}),
        ("yaml", "PyYAML", "cluster", {"name": "demo"}),
        ("kubernetes", "kubernetes", "cluster_info", {"kubeconfig": "~/config"}),
        ("jmespath", "jmespath", "cluster_info", {"query": "clusters"}),
    ],
)
def test_a_missing_package(missing, package, module, arguments):
    result = Running(module, arguments, prelude=f"import sys; sys.modules[{missing!r}] = None").result()
    assert codes(result) == {"missing_package"}
    assert message(result).startswith(f"The Python package {package} is not installed")
    assert f"-m pip install {package}`" in result["msg"]


@pytest.mark.parametrize("where", [{"kubeconfig": "~/config"}, {"runtime": "host"}], ids=["kubeconfig", "host"])
def test_names_for_nodes_that_are_out_of_reach_are_refused(where):
    result = fail("coredns_hosts", hosts={"db.test": "192.0.2.1"}, nodes=True, **where)
    assert codes(result) == {"pods_only"}
    assert "/etc/hosts" in message(result)


def test_an_engine_that_accepts_a_call_and_never_answers():
    # Not tmp_path, which can be longer than a socket's path may be.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as engine:
        engine.bind(f"{folder}/s")
        engine.listen()
        engine.settimeout(30)
        run = Running("cluster", {"name": "demo", "docker_host": f"unix://{folder}/s", "timeout": 3})
        with engine.accept()[0] as call:
            assert call.recv(4) == b"GET "
            result = run.result()
    assert message(result) == f"Timed out waiting for the engine at unix://{folder}/s to answer."
    assert 3 <= run.seconds < 3 + 15


@pytest.mark.parametrize(
    "body",
    [
        b"<html>Welcome</html>",
        b"",
        b"[]",
        b'{"ok": true}',
        b'{"code": 403, "message": null}',
        b'{"header": {"cluster_id": "1"}}',
    ],
)
def test_an_endpoint_that_is_not_etcd(body):
    class Stranger(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

    with HTTPServer(("127.0.0.1", 0), Stranger) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        try:
            result = fail("etcd_member", endpoints=[url], name="a", state="absent")
        finally:
            server.shutdown()
    assert f"{url} is not etcd's JSON gateway" in message(result)
