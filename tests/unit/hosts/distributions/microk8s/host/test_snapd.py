"""Installing snapd, and snaps from files."""

from __future__ import annotations

from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.commands import NOT_FOUND, Completed
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.base import STAGED
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.snapd import Snapd
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import COMMON
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.microk8s_hosts import SnapHost


@pytest.mark.parametrize(("family", "manager"), [("debian", "apt-get"), ("rhel", "dnf"), ("suse", "zypper")])
def test_snapd_is_installed_through_the_proxy(tmp_path, family, manager):
    host = SnapHost(tmp_path)
    host.run = Mock(return_value=Completed(NOT_FOUND, b"", "not found"))
    kept = {"proxy_env": {"HTTP_PROXY": "http://proxy.test:3128"}}
    with pytest.raises(KubeError, match="cannot be installed"):
        host.microk8s.install(Node("a", Role.WORKER, "192.0.2.9"), {"family": family}, {"kept": kept})
    calls = (call for call in host.run.call_args_list if call.args[0][0] == manager)
    assert {call.kwargs["env"].get("http_proxy") for call in calls} == {"http://proxy.test:3128"}


@pytest.mark.parametrize("upgrade", [False, True])
def test_image_archives_go_where_containerd_looks_for_them(tmp_path, monkeypatch, upgrade):
    monkeypatch.setattr(Snapd, "describe", lambda *_args: {"revision": "1"} if upgrade else {})
    host = SnapHost(tmp_path)
    host.write(f"{STAGED}/images.tar", "layers")
    Snapd(host, Deadline(5)).install_files(["microk8s_2.snap", "images.tar"], anew=upgrade)
    assert host.read_all(f"{COMMON}/**/*") == {f"{COMMON}/etc/sideload/images.tar": "layers"}
