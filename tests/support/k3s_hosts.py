"""A k3s host that is a folder of files."""

from __future__ import annotations

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host import installed
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import Layout
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from support.fake_host import Staged
from support.inventories import VERSION, Inventory

LAYOUT = Layout(Role.CONTROL_PLANE, "k3s.service")
UNIT = LAYOUT.unit_path
BINARY = f"#!/bin/sh\necho 'k3s version {VERSION} (abcdef12)'\n"
HEAD = f"[Service]\nEnvironmentFile=-/etc/default/%N\nEnvironmentFile=-{UNIT}.env\nExecStartPre=-/sbin/modprobe x\n"


@pytest.fixture
def staged(tmp_path, monkeypatch):
    host = Staged(tmp_path, monkeypatch)
    host.program("systemctl", "printf 'ActiveState=active\\nMainPID=7\\nUnitFileState=enabled\\n'")
    # The host is only a folder, so a program's absolute path must lead into it.
    run = host.host.run

    def run_inside(argv, *details, **more):
        return run([str(host.host.path(argv[0])) if "/" in argv[0] else argv[0], *argv[1:]], *details, **more)

    monkeypatch.setattr(host.host, "run", run_inside)
    return host


def described(staged, contents):
    staged.files(contents)
    staged.host.write(LAYOUT.binary, BINARY, 0o755)
    setup = installed.find(staged.host)
    state = {
        "db/etcd/member/wal/0.wal": "entry" * 100,
        "tls/server-ca.crt": "ca",
        "token": "K10ab::server:their-token\n",
    }
    staged.files({f"{setup.layout.data}/server/{path}": text for path, text in state.items()})
    return installed.describe(staged.host, setup, Deadline(30))


def adopting(staged, contents, new=""):
    return Inventory("s1", new).with_facts("s1", installation=described(staged, contents), record=None)


def written(step, path):
    return yaml.safe_load(step.args.settings["files"][path])
