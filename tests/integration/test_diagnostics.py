"""Diagnosing clusters that are well and that are broken, and listing their nodes. k3s is the lab's stand-in."""

from __future__ import annotations

import base64
import json
import os
import re
import signal
import tarfile
import time
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import modules
from support.live.clusters import POD_IMAGE, K3sCluster, attempt, docker, eventually, on_engine, run, scratch_cluster
from support.live.fleet import PLAIN_OUTPUT, hosts_for

pytestmark = pytest.mark.extended
K3S = "/var/lib/rancher/k3s"
PLAIN, PROXY_LOGIN, AGENTS = "plain-env-value-7731", "pr0xy-pa55", "for-agents-only"
PROXY = f"http://bob:{PROXY_LOGIN}@proxy.example.test:3128"


def unpacked(path):
    assert Path(path).stat().st_mode & 0o777 == 0o600
    with tarfile.open(path) as archive:
        return {entry.name.partition("/")[2]: archive.extractfile(entry).read().decode() for entry in archive}


def check_free_of(secrets, files, *results):
    assert all(secrets)
    texts = {**files, "the results": json.dumps(results)}
    assert [(secret[:12], name) for secret in secrets for name, text in texts.items() if secret in text] == []


def by_node(result):
    return {(problem["code"], problem["node"]) for problem in result["problems"]}


def credentials(cluster):
    """Its kubeconfig's, and each line of the key."""
    encoded = re.findall(r"client-(?:key|certificate)-data: (\S+)", cluster.kubeconfig.read_text())
    return [*encoded, *(line for text in encoded for line in base64.b64decode(text).decode().splitlines()[1:-2])]


def start_chatty_pod(cluster, node):
    """It logs a Secret, a value of its env and its service account's token. Returns those."""
    values = [uuid.uuid4().hex for _each in range(2)]
    name = f"chatty-{uuid.uuid4().hex[:4]}"
    cluster.kubectl("create", "secret", "generic", name, f"--from-literal=a={values[0]}")
    env = [{"name": "A", "valueFrom": {"secretKeyRef": {"name": name, "key": "a"}}}, {"name": "B", "value": values[1]}]
    script = "echo hello; echo $A; echo $B; busybox cat /run/secrets/*/*/token; echo; busybox sleep 999"
    main = {"name": "main", "image": POD_IMAGE, "imagePullPolicy": "IfNotPresent", "env": env}
    cluster.start_pod(name, "", nodeName=node, containers=[{**main, "command": ["busybox", "sh", "-c", script]}])
    said = eventually(
        lambda: (
            (words := attempt("kubectl", f"--kubeconfig={cluster.kubeconfig}", "logs", name).stdout.split())[3:]
            and words
        )
    )
    assert said[:3] == ["hello", *values]
    return said[1:]


def play(*arguments, fails=False, **variables):
    done = attempt("ansible-playbook", *arguments, "-e", json.dumps(variables), timeout=300, **PLAIN_OUTPUT)
    assert bool(done.returncode) == fails, done.stdout[-6000:] + done.stderr
    return done.stdout + done.stderr


@contextmanager
def frozen(node):
    """It runs and takes commands, and none of ours ever ends: each goes through this program."""
    docker("exec", node, "sh", "-c", "cd /usr/local/bin; echo 'exec sleep 200' > timeout; chmod +x timeout")
    try:
        yield
    finally:
        docker("exec", node, "rm", "/usr/local/bin/timeout")


@pytest.fixture(scope="module")
def kind():
    with scratch_cluster("diagnose") as cluster:
        cluster.ensure(workers=2, env={"MY_VALUE": PLAIN, "HTTPS_PROXY": PROXY})
        yield cluster


def test_a_healthy_kind_cluster(kind, tmp_path):
    node, dest = kind.control_plane(), tmp_path / "new/well.tar.gz"
    keys = docker("exec", node, "sh", "-c", "cat /etc/kubernetes/pki/*.key | grep -v ^-----").split()
    token = docker("exec", node, "kubeadm", "token", "create").strip()
    kind.secrets = [PLAIN, PROXY_LOGIN, token[7:], *credentials(kind), *(line for line in keys if line[20:])]
    kind.secrets += start_chatty_pod(kind, kind.worker())
    spill = f"echo spilt {token} {PLAIN} {PROXY}; cat /etc/kubernetes/admin.conf /etc/kubernetes/pki/ca.key"
    docker("exec", node, "sh", "-c", f"({spill}) | systemd-cat --priority warning")
    # The kubelet logs the env of a container that it cannot start.
    kind.secrets.append(uuid.uuid4().hex)
    main = {"name": "main", "image": "nowhere.example.test/none:1", "env": [{"name": "C", "value": kind.secrets[-1]}]}
    kind.start_pod("nowhere", "", containers=[main])
    eventually(lambda: "Pull" in kind.kubectl("get", "pod", "nowhere"))
    before = on_engine()

    planned = modules.succeed("diagnostics", check=True, cluster=kind.name, dest=str(dest))
    assert not dest.parent.exists()
    result = modules.succeed("diagnostics", cluster=kind.name, dest=str(dest))

    files = unpacked(dest)
    assert (result["cluster"]["healthy"], result["missing"], on_engine()) == (True, [], before)
    assert "image_pull" in modules.codes(result) & modules.codes(planned)
    assert "spilt" in files[f"nodes/{node}/journal.log"]
    assert "kubelet[" in files[f"nodes/{node}/kubelet.log"]
    assert int(json.loads(files[f"nodes/{node}/etcd.txt"])["dbSize"]) > 0
    assert any("hello" in text for name, text in files.items() if "/pods/default_chatty" in name)
    assert len(json.loads(files["kubernetes/nodes.json"])["items"]) == 3
    assert json.loads(files["record.json"])["env"]["MY_VALUE"] == "********"
    check_free_of(kind.secrets, files, planned, result)


def test_the_inventory_reaches_the_nodes(kind, tmp_path):
    source, script = tmp_path / "nodes.yml", tmp_path / "script"
    source.write_text(f"plugin: evenkeel.kube.clusters\nclusters: [{kind.name}]\n")
    script.write_text('#!/bin/sh\necho "on $(hostname)"\n')
    listed = json.loads(run("ansible-inventory", "-i", source, "--list"))
    assert listed["role_worker"]["hosts"] == [kind.worker(), kind.worker(1)]
    shown = run("ansible-inventory", "-i", source, "--host", kind.worker())
    cluster = kind.info()["cluster"]
    for value in (cluster["api_url"], str(kind.kubeconfig), cluster["nodes"][1]["address"]):
        assert f'"{value}"' in shown

    said = run("ansible", "all", "-i", source, "--become", "-m", "script", "-a", script, **PLAIN_OUTPUT)
    assert set(re.findall(r'"stdout": "on ([\w-]+)', said)) == {node["name"] for node in cluster["nodes"]}
    failed = attempt("ansible", kind.worker(), "-i", source, "-m", "raw", "-a", "exit 7", **PLAIN_OUTPUT)
    assert "rc=7" in failed.stdout


def test_a_frozen_node_while_another_task_hangs(kind, tmp_path):
    with frozen(kind.worker()):
        hung = modules.Running("node", {"cluster": kind.name, "name": kind.worker(), "state": "restarted"})
        try:
            eventually(lambda: f" {hung.process.pid} " in Path("/proc/locks").read_text())
            hung.process.send_signal(signal.SIGSTOP)
            running = modules.Running("diagnostics", {"cluster": kind.name, "dest": f"{tmp_path}/", "timeout": 9})
            hurried = running.result()
        finally:
            hung.process.kill()
        assert running.seconds < 9 + 15
        running = modules.Running("diagnostics", {"cluster": kind.name, "dest": str(tmp_path / "frozen.tgz")})
        result = running.result()

    assert running.seconds < 60
    for each in (hurried, result):
        assert ("node_unresponsive", kind.worker()) in by_node(each)
        assert f"nodes/{kind.worker()}/kubelet.log" in [gap["item"] for gap in each["missing"]]
        check_free_of(kind.secrets, unpacked(each["dest"]), each)
    assert {gap["node"] for gap in result["missing"]} == {kind.worker()}


def test_a_paused_and_a_removed_node_and_then_no_api(kind, tmp_path):
    paused, removed, dest = kind.worker(), kind.worker(1), str(tmp_path / "ill.tar.gz")
    docker("pause", paused)
    docker("rm", "--force", removed)

    result = modules.succeed("diagnostics", cluster=kind.name, dest=dest, timeout=60)

    files = unpacked(dest)
    assert {("node_paused", paused), ("node_missing", removed), ("not_collected", None)} <= by_node(result)
    assert {gap["node"] for gap in result["missing"]} == {paused, removed}
    assert json.loads(files["manifest.json"])["missing"] == result["missing"]
    assert f"nodes/{removed}/: It has no container." in files["summary.txt"]
    assert any("hello" in text for name, text in files.items() if name.startswith(f"nodes/{paused}/pods/default_"))
    check_free_of(kind.secrets, files, result)

    docker("pause", kind.control_plane())
    output = play("evenkeel.kube.diagnose", "-vvv", evenkeel_cluster=kind.name, evenkeel_dest=dest)

    files = unpacked(dest)
    assert "api_down: " in output
    assert not any("/pods/default_" in name for name in files)
    assert any("/pods/kube-system_etcd-" in name for name in files)
    check_free_of(kind.secrets, files, output)


@pytest.fixture
def k3s():
    with scratch_cluster("diagnose", K3sCluster) as cluster:
        cluster.ensure(k3s_config={"agent-token": AGENTS})
        yield cluster


def test_k3s_in_a_container_running_and_stopped(k3s, tmp_path):
    node, dest = k3s.control_plane(), str(tmp_path / "k3s.tar.gz")
    token, password = docker("exec", node, "cat", f"{K3S}/server/token", "/etc/rancher/node/password").split()
    secrets = [AGENTS, token.rpartition(":")[2], password, *credentials(k3s)]
    docker("exec", node, "sh", "-c", f"echo spilt {' '.join(secrets[:3])} >> {K3S}/agent/containerd/containerd.log")

    result = modules.succeed("diagnostics", cluster=k3s.name, dest=dest)

    files = unpacked(dest)
    assert (result["cluster"]["healthy"], result["missing"]) == (True, [])
    assert "spilt ******** ******** ********" in files[f"nodes/{node}/containerd.log"]
    assert "not found" not in files[f"nodes/{node}/limits.txt"]
    assert any("/pods/kube-system_coredns" in name for name in files)
    check_free_of(secrets, files, result)

    # Where an image has Python, modules run too.
    source = tmp_path / "nodes.yml"
    python = "compose: {ansible_python_interpreter: \"'/usr/libexec/k3s/python3'\"}"
    source.write_text(f"plugin: evenkeel.kube.clusters\n{python}\n")
    content = os.urandom(3 << 20)
    (tmp_path / "out").write_bytes(content)
    run("ansible", node, "-i", source, "-m", "copy", "-a", f"src={tmp_path}/out dest=/run/file")
    run("ansible", node, "-i", source, "-m", "fetch", "-a", f"src=/run/file dest={tmp_path}/back flat=true")
    assert (tmp_path / "back").read_bytes() == content

    k3s.ensure(state="stopped")
    result = modules.succeed("diagnostics", cluster=k3s.name, dest=dest)
    files = unpacked(dest)
    assert result["cluster"]["state"] == "stopped"
    assert files[f"nodes/{node}/console.log"]
    assert any("/pods/kube-system_coredns" in name for name in files)
    check_free_of(secrets, files, result)


@pytest.fixture
def fleet(tmp_path):
    with hosts_for("k3s", 2, tmp_path) as fleet:
        fleet.servers, fleet.workers = fleet.hosts[:1], fleet.hosts[1:2]
        login = {"configs": {"registry.example.test": {"auth": {"username": "bob", "password": PLAIN}}}}
        fleet.variables = {"k3s_registries": login}
        fleet.play()
        yield fleet


def test_a_fleet_with_a_host_that_falls_silent(fleet, tmp_path):
    (server,), (worker,) = fleet.servers, fleet.workers
    token = fleet.shell(server, f"cat {K3S}/server/token").rpartition(":")[2]
    secrets = [PLAIN, token, fleet.shell(worker, "cat /etc/rancher/node/password"), *credentials(fleet)]
    fleet.shell(worker, f"echo spilt {' '.join(secrets[:3])} | systemd-cat --priority warning")
    secrets += start_chatty_pod(fleet, worker)

    played = fleet.play("diagnose", "-vv", evenkeel_dest=str(tmp_path / "well"))

    (dest,) = (tmp_path / "well").iterdir()
    files = unpacked(dest)
    manifest = json.loads(files["manifest.json"])
    assert (manifest["cluster"]["healthy"], manifest["missing"]) == (True, [])
    assert "spilt" in files[f"nodes/{worker}/journal.log"]
    assert any("hello" in text for name, text in files.items() if name.startswith(f"nodes/{worker}/pods/default_"))
    check_free_of(secrets, files, played.output)

    own = fleet.module(server, "diagnostics", dest="/var/tmp/own.tar.gz")
    assert (own["cluster"]["healthy"], own["missing"]) == (True, [])
    assert fleet.shell(server, "stat -c %a /var/tmp/own.tar.gz") == "600"
    check_free_of(secrets, {"own": fleet.shell(server, "tar -xzOf /var/tmp/own.tar.gz")}, own)

    fleet.power("off", worker)
    began = time.monotonic()
    played = fleet.play("diagnose", evenkeel_dest=str(tmp_path / "ill.tar.gz"))

    assert time.monotonic() - began < 90
    files = unpacked(tmp_path / "ill.tar.gz")
    manifest = json.loads(files["manifest.json"])
    assert ("host_unreachable", worker) in by_node(manifest)
    assert [gap["item"] for gap in manifest["missing"]] == [f"nodes/{worker}/"]
    assert files[f"nodes/{server}/k3s.log"]
    check_free_of(secrets, files, played.output)
