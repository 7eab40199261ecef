"""A cluster on an inventory host's engine: packages and units, the cluster's options, the controller's kubeconfig."""

from __future__ import annotations

import base64
import json
import socket
import stat
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from ansible.errors import AnsibleFilterError

from ansible_collections.evenkeel.kube.plugins.filter.engine_host_options import engine_host_options
from ansible_collections.evenkeel.kube.plugins.module_utils._commands import kubeconfig_copy
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.job import EngineJob
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.agent.engine_host import provide
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.container_engine import (
    System,
    choose_engine,
    packages,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries as kubeconfig
from support.fake_host import Staged
from support.modules import fail

PROXY = "http://me:hunter2@proxy.example.test:3128"
ROCKY = System("rhel", "rocky", "39", (), ("docker", "yaml"))


@pytest.fixture
def vm(tmp_path, monkeypatch):
    return Staged(tmp_path, monkeypatch)


def provided(vm, system, proxy=None, *, check=False):
    job = EngineJob(Deadline(30), check)
    provide(job, vm.host, system, None, proxy)
    return [step["action"] for step in job.steps]


@pytest.mark.parametrize(
    ("family", "name", "installed", "asked", "expected"),
    [
        ("debian", "ubuntu", (), None, "docker.io python3-docker python3-yaml"),
        ("debian", "debian", ("podman",), None, "python3-docker python3-yaml"),
        ("rhel", "rocky", (), None, "podman python3-docker python3-pyyaml"),
        ("rhel", "rocky", ("docker",), "docker", "python3-docker python3-pyyaml"),
        ("rhel", "fedora", (), None, "moby-engine python3-docker python3-pyyaml"),
        ("suse", "sles", (), None, "docker python311-docker python311-PyYAML"),
        ("suse", "sles", ("docker",), "podman", "podman python311-docker python311-PyYAML"),
    ],
)
def test_only_what_is_missing_is_installed(family, name, installed, asked, expected):
    system = System(family, name, "311", installed, ("docker", "yaml"))
    assert " ".join(packages(system, choose_engine(system, asked))) == expected


def test_what_the_system_does_not_package_is_refused():
    with pytest.raises(KubeError, match="rocky has no package of docker"):
        packages(ROCKY, "docker")
    with pytest.raises(KubeError, match="arch is not of the Debian"):
        packages(System("", "arch", "313", ("docker",), ("yaml",)), "docker")
    assert packages(System("", "arch", "313", ("docker",), ()), "docker") == ()


def test_the_sdk_comes_from_epel_unless_a_repository_has_it(vm):
    def installs(script):
        vm.program("dnf", script)
        provided(vm, ROCKY)
        return [call.removeprefix("dnf install -y ") for call in vm.calls() if call.startswith("dnf install")]

    assert installs("") == ["podman python3-docker python3-pyyaml"]
    assert installs('[ "$2" != info ]') == ["epel-release", "podman python3-docker python3-pyyaml"]
    with pytest.raises(KubeError, match="is in EPEL"):
        installs("exit 1")


def test_a_changed_proxy_restarts_the_engine_once_even_if_a_run_is_cut_short(vm):
    system, proxy = replace(ROCKY, engines=("docker",), lacking=()), {"HTTPS_PROXY": PROXY}
    file = vm.host.path("/etc/systemd/system/docker.service.d/evenkeel-proxy.env")
    assert provided(vm, system, {}) == []
    assert (provided(vm, system, proxy, check=True), file.exists()) == (["set_proxy", "restart"], False)
    vm.program("systemctl", '[ "$1" != try-restart ]')
    with pytest.raises(KubeError):
        provided(vm, system, proxy)
    vm.program("systemctl", "")
    assert provided(vm, system, proxy) == ["restart"]
    assert provided(vm, system, proxy) == provided(vm, system) == []
    assert (PROXY in file.read_text(), stat.S_IMODE(file.stat().st_mode)) == (True, 0o600)
    assert provided(vm, system, {}) == ["set_proxy", "restart"]
    assert PROXY not in file.read_text()


def test_podman_is_only_taught_to_start_clusters_at_boot_until_it_knows_better(vm):
    system = replace(ROCKY, engines=("podman",), lacking=())
    drop_in = "/etc/systemd/system/podman-restart.service.d/evenkeel.conf"
    vm.program("systemctl", f'[ "$1" != cat ] || cat "$ROOT/unit" "$ROOT{drop_in}"')
    for condition, needed in (("restart-policy=always", True), ("should-start-on-boot=true", False)):
        vm.files({"/unit": f"ExecStart=/usr/bin/podman start --all --filter {condition}\n"})
        assert (provided(vm, system), provided(vm, system), vm.host.has(drop_in)) == (["start_at_boot"], [], needed)


def test_an_address_that_is_not_the_hosts_is_refused_before_anything_is_built():
    assert "does not have the address 192.0.2.99" in fail("engine_host", address="192.0.2.99")["msg"]


def test_the_clusters_options_change_only_when_asked():
    given = {"contact": "Box.example.test", "address": "10.0.0.1", "tls_sans": ["api.example.test"]}
    assert engine_host_options(given) == {"names": []}
    names = ["box.example.test", "10.0.0.1"]
    exposed = {**given, "expose": True}
    assert engine_host_options(exposed) == {
        "names": names,
        "api_address": "0.0.0.0",
        "tls_sans": ["api.example.test", *names],
    }
    pinned = engine_host_options({**exposed, "contact": "ssh_alias", "node_ip": "10.0.0.2"})
    assert (pinned["api_address"], pinned["names"]) == ("10.0.0.2", ["10.0.0.2"])
    assert engine_host_options({**exposed, "api_address": "10.0.0.3"})["api_address"] == "10.0.0.3"
    env = {"http_proxy": "http://own.example.test"}
    assert engine_host_options({"proxy": PROXY, "env": env})["env"] == {**env, "HTTPS_PROXY": PROXY}
    with pytest.raises(AnsibleFilterError, match="must be a URL") as error:
        engine_host_options({"proxy": "me:hunter2@proxy.example.test"})
    assert "hunter2" not in str(error.value)


@pytest.fixture
def answering(monkeypatch):
    """The URLs at which the API answers."""
    urls = {"https://box.example.test:7443", "https://10.0.0.1:7443"}

    def check(server, _credentials, _deadline):
        if server not in urls:
            raise NotYetError("no route")

    monkeypatch.setattr(kubeconfig, "check_reachable", check)
    return urls


def encoded(content):
    return base64.b64encode(content).decode()


def copy(*, ca="ours", check=False, **changes):
    entries = (("other", "theirs"), ("kind-demo", ca))
    content = {
        "clusters": [{"name": name, "cluster": {"certificate-authority-data": text}} for name, text in entries],
        "users": [{"name": name, "user": {"token": text}} for name, text in entries],
    }
    params = {
        "name": "demo",
        "host": "one",
        "contact": "box:22",
        "state": "present",
        "path": None,
        "merge": False,
        "distribution": "kind",
        "api_url": "https://127.0.0.1:7443",
        "names": ["box.example.test", "10.0.0.1"],
        "content": encoded(json.dumps(content).encode()),
    }
    result, warnings = kubeconfig_copy.run({**params, **changes}, check_mode=check)
    return {**result, "warnings": warnings}


def test_the_controllers_kubeconfig_takes_an_address_that_works_and_keeps_it(answering):
    file = Path.home() / ".kube/evenkeel/demo@one.yaml"
    answering.remove("https://box.example.test:7443")
    assert (copy(check=True)["changed"], file.exists()) == (True, False)
    assert copy() == {"changed": True, "path": str(file), "api_url": "https://10.0.0.1:7443", "warnings": []}
    assert yaml.safe_load(file.read_text())["users"] == [{"name": "demo@one", "user": {"token": "ours"}}]
    answering.add("https://box.example.test:7443")
    assert not copy()["changed"]
    answering.clear()
    result = copy()
    assert (result["changed"], "cannot reach the API of demo@one" in result["warnings"][0]) == (False, True)


@pytest.mark.usefixtures("answering")
def test_no_other_clusters_kubeconfig_is_overwritten_or_removed():
    file = Path(copy()["path"])
    assert Path(copy(host="../two", ca="second")["path"]).parent == file.parent
    before = file.read_text()
    for stranger in ({"contact": "namesake:22"}, {"host": "two", "path": str(file)}):
        with pytest.raises(KubeError, match="another cluster"):
            copy(ca="second", **stranger)
        assert not copy(state="absent", **stranger)["changed"]
    assert copy(state="absent", check=True)["changed"]
    assert file.read_text() == before

    assert copy(ca="rebuilt")["changed"]
    assert copy(ca="rebuilt", contact="moved:22")["changed"]
    assert (copy(state="absent", contact="moved:22")["changed"], file.exists()) == (True, False)


def test_text_that_comes_from_a_playbook_is_written_like_any_other(tmp_path):
    """Ansible hands it over in a class of its own."""
    request = ["openssl", "req", "-x509", "-nodes", "-newkey", "ed25519", "-keyout", "key", "-subj", "/CN=demo"]
    authority = subprocess.run(request, cwd=tmp_path, check=True, capture_output=True).stdout
    content = {
        "clusters": [{"name": "kind-demo", "cluster": {"certificate-authority-data": encoded(authority)}}],
        "users": [{"name": "kind-demo", "user": {"token": "ours"}}],
    }
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        options = {"name": "demo", "host": "one", "contact": "box:22", "api_url": url}
        task = {"evenkeel.kube.kubeconfig_copy": {**options, "content": encoded(json.dumps(content).encode())}}
        (tmp_path / "play.yml").write_text(
            yaml.safe_dump([{"hosts": "localhost", "gather_facts": False, "tasks": [task]}])
        )
        command = ["ansible-playbook", tmp_path / "play.yml"]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    written = yaml.safe_load((tmp_path / ".kube/evenkeel/demo@one.yaml").read_text())
    assert written["clusters"][0]["cluster"]["server"] == url
