"""Changing a server's token. k3s is a small HTTPS server, and the script that runs before its start is the real one."""

from __future__ import annotations

import base64
import json
import os
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import count

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host import installed
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.backups import (
    set_identity_aside,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.own_files import OwnFiles
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import TOKEN_FOLDER
from support.k3s_hosts import HEAD, LAYOUT, UNIT

OLD, NEW = "old-word", 'new "word" $x\\'


class Supervisor(BaseHTTPRequestHandler):
    """Rotates in k3s's order: its files first, and then the datastore, if the old token opens that."""

    def do_PUT(self):
        k3s, new = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))["newToken"]
        if base64.b64decode(self.headers["Authorization"].split()[1]).decode() != f"server:{k3s.started_with}":
            return self.send_error(401)
        old = k3s.staged.host.read(LAYOUT.paths.passwords)
        write_files(k3s, new)
        if k3s.datastore_is_down or k3s.stored not in (old, new):
            return self.send_error(500, explain=f"no key for {old}")
        k3s.stored = new
        return self.wfile.write(b"HTTP/1.0 200 OK\r\n\r\n")


def write_files(k3s, token):
    k3s.staged.files({LAYOUT.paths.passwords: token, LAYOUT.paths.token: f"K10ab::server:{token}\n"})


def run_unit_lines(host, key):
    for line in (host.read(LAYOUT.token_drop_in) or "").splitlines():
        if line.startswith(f"{key}=-"):
            *command, path = line.partition("=-")[2].split()
            subprocess.run([*command, host.path(path)], check=False)


def start(k3s):
    """Returns whether k3s starts. It needs the datastore's token, and no file of passwords with another."""
    host = k3s.staged.host
    run_unit_lines(host, "ExecStartPre")
    token = yaml.safe_load(host.read(LAYOUT.join))["token"].removeprefix("K10ab::server:")
    if token != k3s.stored or host.read(LAYOUT.paths.passwords) not in (None, token):
        return False
    k3s.started_with = token
    write_files(k3s, token)
    run_unit_lines(host, "ExecStartPost")
    return True


@pytest.fixture
def k3s(staged, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    names = ("-subj", "/CN=k3s", "-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate)
    curve = ("-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1")
    subprocess.run(["openssl", "req", "-x509", "-nodes", *curve, *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    with HTTPServer(("127.0.0.1", 0), Supervisor) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        unit = f"{HEAD}ExecStart={LAYOUT.binary} server --https-listen-port {server.server_port}\n"
        staged.files({UNIT: unit, LAYOUT.paths.server_ca: certificate.read_text()})
        server.staged, server.datastore_is_down = staged, False
        begin(server)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def begin(k3s):
    k3s.stored = k3s.started_with = OLD
    k3s.staged.files({LAYOUT.join: f'server: "https://s0:6443"\ntoken: "K10ab::server:{OLD}"\n'})
    write_files(k3s, OLD)


def rotation(k3s):
    return K3s(k3s.staged.host, Deadline(60)).token_rotation()


def rotate(k3s):
    rotation(k3s).stage(NEW)
    rotation(k3s).rotate()
    rotation(k3s).switch(NEW)
    assert start(k3s)
    rotation(k3s).finish()


def check_rotated(k3s):
    host = k3s.staged.host
    assert yaml.safe_load(host.read(LAYOUT.join)) == {"server": "https://s0:6443", "token": f"K10ab::server:{NEW}"}
    assert (k3s.stored, host.has(TOKEN_FOLDER), host.has(LAYOUT.token_drop_in), start(k3s)) == (NEW, False, False, True)
    assert not [path for path, text in host.read_all("**/*").items() if OLD in text]


class KilledError(Exception):
    pass


@pytest.mark.parametrize("reboots", [False, True])
def test_after_a_kill_at_any_change_the_server_starts_and_the_rotation_can_be_finished(k3s, monkeypatch, reboots):
    host = k3s.staged.host
    for last in count():
        changes = count()

        def dying(change, changes=changes, last=last):
            def run(*arguments):
                if next(changes) == last:
                    raise KilledError
                return change(*arguments)

            return run

        begin(k3s)
        with monkeypatch.context() as patch:
            for name in ("write", "remove"):
                patch.setattr(host, name, dying(getattr(host, name)))
            try:
                rotate(k3s)
                break
            except KilledError:
                pass
        assert not reboots or start(k3s) or start(k3s), last
        rotate(k3s)
        check_rotated(k3s)
    check_rotated(k3s)
    assert last > 10


def test_a_server_starts_although_another_has_rotated_the_token(k3s):
    rotation(k3s).stage(NEW)
    k3s.stored = NEW
    assert [start(k3s), start(k3s), start(k3s)] == [False, True, True]


@pytest.mark.parametrize("reboots", [False, True])
def test_a_rotation_that_has_reached_only_k3s_files_is_made_again(k3s, reboots):
    rotation(k3s).stage(NEW)
    k3s.datastore_is_down = True
    with pytest.raises(KubeError, match="has not rotated") as caught:
        rotation(k3s).rotate()
    assert OLD not in str(caught.value)
    k3s.datastore_is_down = False
    assert not reboots or start(k3s)
    rotate(k3s)
    check_rotated(k3s)


def test_a_server_that_has_fallen_back_to_the_old_token_is_not_done(k3s):
    rotation(k3s).stage(NEW)
    rotation(k3s).switch(NEW)
    assert start(k3s) or start(k3s)
    with pytest.raises(KubeError, match="runs with the old one"):
        rotation(k3s).finish()


def test_the_facts_show_a_rotation_by_hand_and_a_staged_one_which_a_restore_drops(k3s):
    host = k3s.staged.host

    def tokens():
        facts = installed.describe(host, installed.find(host), Deadline(60)).facts
        return facts["rotated_token"], facts["new_token"]

    assert tokens() == ("", "")
    write_files(k3s, NEW)
    assert tokens() == (NEW, "")
    rotation(k3s).stage(NEW)
    assert tokens()[1] == NEW
    set_identity_aside(host, LAYOUT)
    assert (host.has(TOKEN_FOLDER), host.has(LAYOUT.token_drop_in)) == (False, False)


def test_a_rotation_by_hand_shows_also_where_another_tool_has_set_the_token(k3s):
    host = k3s.staged.host

    def rotated():
        return installed.describe(host, installed.find(host), Deadline(60)).facts["rotated_token"]

    OwnFiles(host).write({LAYOUT.join: ""})
    k3s.staged.files({LAYOUT.config: f"token: {OLD}\n"})
    write_files(k3s, "by-hand")
    assert rotated() == "by-hand"
    # Its user has already written the token with which it is to restart.
    k3s.staged.files({LAYOUT.config: "token: a-later-one\n"})
    os.utime(host.path(LAYOUT.paths.token), (0, 0))
    assert rotated() == ""
