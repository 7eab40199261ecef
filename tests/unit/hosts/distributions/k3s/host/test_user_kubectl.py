"""The context for kubectl that a server's login user gets."""

from __future__ import annotations

import base64
import os
import pwd
import sys
from types import SimpleNamespace

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host import user_kubectl
from support.inventories import Inventory
from support.k3s_hosts import LAYOUT

TLS, CONFIG, PEM = f"{LAYOUT.data}/server/tls", "/home/ops/.kube/config", "/home/ops/.kube/evenkeel-k3s/client.pem"
# It does what `kubectl config view --raw` does.
KUBECTL = f"""#!{sys.executable}
import json, sys, yaml
config = yaml.safe_load(open(sys.argv[-1].partition("=")[2])) or {{}}
print(json.dumps(config) if "--output=json" in sys.argv else yaml.safe_dump(config))
"""


def kubeconfig(name, **cluster):
    return {
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": "https://a.test", **cluster}}],
        "users": [{"name": name, "user": {"token": "hunter22"}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    }


@pytest.fixture
def server(staged, monkeypatch):
    def account(name):
        return SimpleNamespace(pw_dir={"ops": "/home/ops", "dev": "/home/dev"}[name], pw_uid=1234, pw_gid=os.getgid())

    monkeypatch.setattr(pwd, "getpwnam", account)
    monkeypatch.setenv("SUDO_USER", "ops")
    staged.program("setpriv", 'shift 3; exec "$@"')
    staged.files(
        {f"{TLS}/server-ca.crt": "ca\n", f"{TLS}/client-admin.crt": "crt\n", f"{TLS}/client-admin.key": "key\n"}
    )
    staged.host.write(LAYOUT.binary, KUBECTL, 0o755)
    return SimpleNamespace(
        staged=staged,
        host=staged.host,
        give=lambda user="": user_kubectl.provide(
            staged.host, LAYOUT, user, "demo", "https://127.0.0.1:6443", Deadline(60)
        ),
        take=lambda: user_kubectl.remove(staged.host, LAYOUT, Deadline(60)),
        works=lambda: user_kubectl.observe(staged.host, LAYOUT, Deadline(60))["works"],
        config=lambda: yaml.safe_load(staged.host.read(CONFIG)),
    )


def test_it_is_private_follows_a_renewal_and_leaves_nothing_behind(server):
    before = set(server.staged.root.rglob("*"))
    server.give()
    assert (server.config()["current-context"], server.works()) == ("demo", True)
    assert {server.host.path(path).stat().st_mode & 0o777 for path in (CONFIG, PEM)} == {0o600}
    assert any(call.startswith("setpriv --reuid=1234") for call in server.staged.calls())

    server.staged.files({f"{TLS}/client-admin.crt": "renewed\n"})
    assert not server.works()
    server.host.run(
        ["sh", server.host.read(LAYOUT.kubectl_drop_in).split()[-1].replace("/", f"{server.staged.root}/", 1)],
        Deadline(60),
    )
    assert (server.host.read(PEM), server.works()) == ("renewed\nkey\n", True)

    server.take()
    assert [path for path in set(server.staged.root.rglob("*")) - before if path.is_file()] == []


@pytest.mark.parametrize(("theirs", "ours"), [("other", "demo"), ("demo", "demo-2"), ("default", "demo")])
def test_the_users_own_entries_stay_also_behind_a_link(server, theirs, ours):
    server.staged.files({"/home/ops/dotfiles/kube": yaml.safe_dump(kubeconfig(theirs))})
    server.staged.link(CONFIG, "../dotfiles/kube")
    for _again in range(2):
        server.give()
    assert [entry["name"] for entry in server.config()["contexts"]] == [theirs, ours]
    assert (server.config()["current-context"], server.works()) == (theirs, True)
    server.take()
    assert (server.config(), server.host.path(CONFIG).is_symlink()) == (kubeconfig(theirs), True)


def test_it_becomes_current_in_place_of_a_copy_of_k3s_own_kubeconfig(server):
    copy = kubeconfig("default", **{"certificate-authority-data": base64.b64encode(b"ca\n").decode()})
    server.staged.files({CONFIG: yaml.safe_dump(copy)})
    server.give()
    assert (server.config()["current-context"], server.config()["users"][0]) == ("demo", copy["users"][0])


@pytest.mark.parametrize("section", ["clusters", "users", "contexts"])
def test_a_deleted_entry_is_noticed_and_comes_back(server, section):
    server.give()
    server.host.write(CONFIG, yaml.safe_dump({**server.config(), section: []}))
    assert not server.works()
    server.give()
    assert (server.works(), [entry["name"] for entry in server.config()[section]]) == (True, ["demo"])


def test_a_broken_kubeconfig_is_named_kept_and_no_obstacle_to_a_reset(server):
    server.staged.files({CONFIG: "token: [hunter22\n"})
    with pytest.raises(KubeError, match="cannot read") as caught:
        server.give()
    assert ("hunter22" in str(caught.value), server.works()) == (False, False)
    server.take()
    assert (server.host.read(CONFIG), server.host.has(PEM)) == ("token: [hunter22\n", False)


def test_another_login_user_takes_it_from_the_last(server):
    server.give()
    with pytest.raises(KubeError, match="no user nobody-here"):
        server.give("nobody-here")
    server.give("dev")
    assert [server.host.has(path) for path in (CONFIG, PEM, PEM.replace("ops", "dev"))] == [False, False, True]


@pytest.mark.parametrize(
    ("has", "options", "steps"),
    [
        ({}, {}, []),
        ({}, {"user_kubectl": False}, []),
        ({}, {"user_kubectl": True}, ["write_kubeconfig s1"]),
        ({"user": "ops", "works": True}, {"user_kubectl": True}, []),
        ({"user": "ops", "works": True}, {"login_user": "dev"}, []),
        ({"user": "ops", "works": True}, {"user_kubectl": True, "login_user": "dev"}, ["write_kubeconfig s1"]),
        ({"user": "ops", "works": False}, {}, ["write_kubeconfig s1"]),
        ({"user": "ops", "works": True}, {"user_kubectl": False}, ["remove_kubeconfig s1"]),
    ],
)
def test_only_servers_get_it_and_none_restarts_for_it(has, options, steps):
    inventory = Inventory("s1 w1").ask(**options)
    inventory.change("s1", "installation", facts={**inventory.hosts["s1"].installation.facts, "kubectl": has})
    assert inventory.outline() == steps
