"""A k3s node: its container, its entrypoint, its image, and what its nslookup prints."""

from __future__ import annotations

import json
import platform
import socket
import subprocess
from unittest.mock import Mock

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.container_steps import ContainerSteps
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.entrypoint import (
    DATA,
    JOIN,
    JOINED,
    SCRIPT,
    WAITING,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.images import (
    DEFAULT_VERSION,
    image_for,
    image_problems,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.node import parse_lookups
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.client import Engine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.connection import Connection
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Damage
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan.desired_record import image_has_version
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline, NotYetError
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.paths import RANCHER
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.settings import config_file
from support.fake_engine import DOCKER, PODMAN, serving
from support.observations import A0, K3S, NOTHING, S0, new_record

TOKEN = "s3cr3t-value"  # noqa: S105 - made up
WAL, STATE, TOMBSTONE = (f"server/db/{path}" for path in ("etcd/member/wal/0.wal", "state.db", "etcd/tombstone"))
# BusyBox has two nslookups, chosen when it is built.
BIG = "Server:\t\t10.43.0.10\nAddress:\t10.43.0.10:53\n\n"
SMALL = "Server:    10.43.0.10\nAddress 1: 10.43.0.10 kube-dns.kube-system.svc.cluster.local\n\n"


def created(version=DOCKER, name=S0, **info):
    """The request that creates a node, with its HostConfig merged in."""
    record = new_record(1, 1, K3S, settings={"control_plane": {"token": TOKEN}})
    info = {"KernelVersion": platform.release(), "Name": socket.gethostname(), **info}
    with serving({"POST /volumes/create": {}, "POST /containers/create": {}}, version, **info) as server:
        engine = Engine(Connection(server.url), Deadline(60))
        ContainerSteps(Cluster(engine, K3s(), record, Deadline(60)), Mock(), NOTHING).create(name)
    body = json.loads(dict(server.calls)["POST /containers/create"])
    return {**body, **body["HostConfig"]}


@pytest.mark.parametrize("version", [DOCKER, PODMAN], ids=["docker", "podman"])
@pytest.mark.parametrize(("name", "role", "address"), [(S0, "server", "172.30.0.10"), (A0, "agent", "172.30.0.11")])
def test_what_every_node_has(version, name, role, address):
    expected = {
        "Hostname": name,
        "Cmd": [role],
        "Env": ["K3S_KUBECONFIG_OUTPUT=/output/kubeconfig.yaml"],
        "Privileged": True,
        "Init": True,
        "CgroupnsMode": "private",
        "Tmpfs": {"/run": "", "/var/run": ""},
        "RestartPolicy": {"Name": "unless-stopped"},
        "NetworkingConfig": {"EndpointsConfig": {"k3d-demo": {"IPAMConfig": {"IPv4Address": address}}}},
    }
    body = created(version, name)
    assert {key: body.get(key) for key in expected} == expected
    assert {"app": "k3d", "k3d.cluster": "demo", "k3d.role": role, "evenkeel.format": "1"}.items() <= body[
        "Labels"
    ].items()
    assert [host.partition(":")[0] for host in body["ExtraHosts"]] == [
        f"host.{tool}.internal" for tool in ("evenkeel", "k3d", "docker")
    ]
    volumes = {bind.split(":")[1] for bind in body["Binds"]}
    assert volumes == {"/etc/rancher", "/var/lib/rancher/k3s", "/var/lib/kubelet", "/var/lib/cni", "/var/log"}


def test_a_server_tells_k3d_where_the_api_is_and_nobody_the_token():
    body = created()
    assert [body["Labels"][f"k3d.server.api.{key}"] for key in ("host", "port")] == ["127.0.0.1", "20001"]
    assert "k3d.cluster.token" not in body["Labels"]
    assert TOKEN not in json.dumps(body)


def test_engines_that_need_something_else():
    assert "UsernsMode" not in created()
    assert created(SecurityOptions=["name=userns"])["UsernsMode"] == "host"
    assert "CgroupnsMode" not in created(CgroupVersion="1")
    assert created(PODMAN)["PidsLimit"] > 2048


def test_the_entrypoint_is_valid_sh_and_passes_the_command_on():
    shell, flag, script, _name = created()["Entrypoint"]
    assert (shell, flag) == ("/bin/sh", "-c")
    checked = subprocess.run(["/bin/sh", "-n"], input=script, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stderr) == (0, "")
    assert script.endswith('\nexec /bin/k3s "$@"\n')


def boot(folder, command, files, join="server: x\n"):
    """Runs the entrypoint's checks on a folder, without the part that sets up cgroups, mounts and DNS."""
    for name, content in {**dict.fromkeys(files, "x"), JOIN: join}.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content)
    checks = SCRIPT.partition(f"rm -f {WAITING}\n")[2].replace(DATA.root, ".").replace(RANCHER, ".")
    script = 'set -eu; refuse() { echo "$1"; exit 1; }\n' + checks.replace("exec /bin/k3s", 'echo "${K3S_URL-}"')
    argv = ["/bin/sh", "-c", script, "entrypoint", *command.split()]
    environment = {"PATH": "/usr/bin:/bin", "K3S_URL": "url"}
    return subprocess.run(argv, cwd=folder, env=environment, capture_output=True, text=True, check=False).stdout.strip()


@pytest.mark.parametrize(
    ("command", "files", "outcome"),
    [
        ("server", [], "server"),
        ("server", [JOINED, WAL], "server"),
        ("server", [JOINED, STATE], "server"),
        ("server", [JOINED], "this server has lost its data"),
        ("server", [JOINED, WAL, TOMBSTONE], "this server was removed from etcd"),
        ("agent", [JOINED, "node/password"], "agent"),
        ("agent", [JOINED], "this agent has lost its password"),
    ],
)
def test_a_node_that_lost_its_identity_does_not_start(tmp_path, command, files, outcome):
    assert boot(tmp_path, command, files) == outcome


def test_the_first_server_of_k3d_never_initialises_once_it_is_told_to_join(tmp_path):
    command = "server --cluster-init --tls-san a"
    assert boot(tmp_path, command, [], join="{}\n") == f"url {command}"
    assert boot(tmp_path, command, []) == "server --tls-san a"


@pytest.mark.parametrize(
    ("files", "join", "undone"),
    [
        ([STATE], "cluster-init: true\n", False),
        ([WAL], "cluster-init: true\n", False),
        ([STATE, WAL], "{}\n", False),
        ([STATE, WAL], "cluster-init: true\n", True),
    ],
    ids=["about to migrate", "migrated", "has lived on etcd beside an old file", "cut short"],
)
def test_only_a_migration_that_was_cut_short_is_undone(tmp_path, files, join, undone):
    boot(tmp_path, "server", [JOINED, *files], join)
    assert (tmp_path / JOIN).read_text() == ("{}\n" if undone else join)
    assert (tmp_path / WAL).exists() == (WAL in files and not undone)
    assert len(list(tmp_path.glob("evenkeel/db-*/etcd/member/wal/0.wal"))) == undone


def test_lists_add_to_those_of_the_nodes_own_config_file():
    written = yaml.safe_load(config_file({"disable": ["traefik"], "debug": "true"}))
    assert written == {"disable+": ["traefik"], "debug": "true"}


@pytest.mark.parametrize(
    ("version", "tag"),
    [
        ("1.31.4", "v1.31.4-k3s1"),
        ("1.31.4+k3s2", "v1.31.4-k3s2"),
        ("1.31.4-k3s2", "v1.31.4-k3s2"),
        ("1.32.0-rc1+k3s1", "v1.32.0-rc1-k3s1"),
        (DEFAULT_VERSION.rpartition(".")[0], f"v{DEFAULT_VERSION}-k3s1"),
    ],
)
def test_a_version_names_an_image_that_then_counts_as_that_version(version, tag):
    assert image_for(version) == f"docker.io/rancher/k3s:{tag}"
    assert image_has_version(image_for(version), version)


def test_the_default_image():
    assert image_for(None) == image_for(DEFAULT_VERSION)


@pytest.mark.parametrize("version", ["1.3", "1.24", "latest", "1.31.4+rke2r1", ""])
def test_a_version_that_names_no_release(version):
    with pytest.raises(KubeError, match="write it in full"):
        image_for(version)


@pytest.mark.parametrize("config", [None, {"Entrypoint": None}, {"Entrypoint": ["/usr/local/bin/entrypoint"]}])
def test_an_image_that_is_not_k3s(config):
    assert [problem.code for problem in image_problems("n", {"Config": config})] == ["not_a_node_image"]


@pytest.mark.parametrize(
    ("printed", "addresses"),
    [
        (f"{BIG}Name:\tdb.test\nAddress: 192.0.2.1\n\n\n", {"192.0.2.1"}),
        (
            f"{BIG}Name:\tdb.test\nAddress: 192.0.2.1\n\nName:\tdb.test\nAddress: 2001:db8::1\n\n",
            {"192.0.2.1", "2001:db8::1"},
        ),
        (f"{BIG}*** Can't find db.test.: No answer\n\nName:\tdb.test\nAddress: 192.0.2.1\n\n", {"192.0.2.1"}),
        (f"{BIG}Non-authoritative answer:\n\nNon-authoritative answer:\n\n", set()),
        (BIG + "** server can't find db.test.: NXDOMAIN\n\n" * 2, set()),
        (
            f"{SMALL}Name:      db.test.\nAddress 1: 192.0.2.1 db.test\nAddress 2: 192.0.2.2\n",
            {"192.0.2.1", "192.0.2.2"},
        ),
        (f"{SMALL}nslookup: can't resolve 'db.test.'\n", set()),
        (f"{BIG}db.test\tcanonical name = a.test\na.test\tcanonical name = b.test\n\n", {"a.test"}),
        (f"{BIG}db.test\tcanonical name = a.test\nName:\ta.test\nAddress: 192.0.2.1\n\n", {"a.test", "192.0.2.1"}),
    ],
    ids=[
        "IPv4",
        "both families",
        "no AAAA",
        "no records",
        "no such name",
        "small",
        "small, no such name",
        "bare alias",
        "alias",
    ],
)
def test_nslookup_answers_and_the_servers_own_address_is_not_one(printed, addresses):
    output = f"== db.test\n{printed}== next.test\n{BIG}Name:\tnext.test\nAddress: 192.0.2.9\n"
    assert parse_lookups(output) == {"db.test": addresses, "next.test": {"192.0.2.9"}}


@pytest.mark.parametrize(
    "printed",
    [
        ";; connection timed out; no servers could be reached\n\n",
        "nslookup: write to '10.43.0.10': Connection refused\n",
        "sh: nslookup: not found\n",
    ],
)
def test_no_reply_is_not_taken_for_a_name_that_is_gone(printed):
    with pytest.raises(NotYetError):
        parse_lookups(f"== db.test\n{printed}")


@pytest.mark.parametrize(("files", "damage"), [([WAL], None), ([WAL, TOMBSTONE], Damage.WIPED), ([], Damage.WIPED)])
def test_a_server_that_was_removed_from_etcd_must_join_again_like_one_without_data(files, damage):
    held = [f"{RANCHER}/{JOIN}", *(f"{DATA.root}/{name}" for name in files)]
    machine = Mock(has=lambda path, _deadline: any(name.startswith(path) for name in held))
    assert K3s.damage(machine, new_record(2, 0, K3S).node(S0), Deadline(5)) is damage
