"""Backups, restores, upgrades and certificates of small fleets. Each test takes the fleet as the one before left it."""

from __future__ import annotations

import base64
import os
import stat
import uuid
from datetime import datetime, timedelta, timezone
from ipaddress import ip_address
from pathlib import Path
from urllib.request import urlretrieve

import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from support.live.clusters import eventually, run
from support.live.fleet import INTERPRETER, KUBELITE, Fleet, client_writing, hosts_for

pytestmark = pytest.mark.extended

K3S, SNAP = "/var/lib/rancher/k3s", "/var/snap/microk8s"
CTR, SIDELOADED = "/snap/bin/microk8s ctr", "example.test/sideloaded:1"
DATA = {"k3s": K3S, "microk8s": f"{SNAP}/common"}
OLD = {"k3s_version": "v1.31.4+k3s1", "microk8s_channel": "1.30/stable"}
NEW = {"k3s_version": "v1.31.4+k3s2", "microk8s_channel": "1.31/stable"}
VERSIONS = {"k3s": ("v1.31.4+k3s1", "v1.31.4+k3s2"), "microk8s": ("v1.30.3", "v1.31.4")}
# Leaves of a control plane, each with its authority. The first is the API's.
LEAVES = {
    "k3s": {
        f"{K3S}/server/tls/serving-kube-apiserver": f"{K3S}/server/tls/server-ca",
        f"{K3S}/server/tls/etcd/client": f"{K3S}/server/tls/etcd/server-ca",
        f"{K3S}/server/tls/etcd/peer-server-client": f"{K3S}/server/tls/etcd/peer-ca",
    },
    "microk8s": {
        f"{SNAP}/current/certs/server": f"{SNAP}/current/certs/ca",
        f"{SNAP}/current/certs/front-proxy-client": f"{SNAP}/current/certs/front-proxy-ca",
        f"{SNAP}/current/certs/scheduler": f"{SNAP}/current/certs/ca",
    },
}


@pytest.fixture(scope="module", params=["k3s", "microk8s"])
def fleet(request, tmp_path_factory):
    count = {"k3s": 4, "microk8s": 3}[request.param]
    with hosts_for(request.param, count + 1, tmp_path_factory.mktemp("fleet"), older=True) as fleet:
        fleet.servers, fleet.workers = fleet.hosts[: count - 1], fleet.hosts[count - 1 : count]
        fleet.archive = fleet.folder / "archives" / f"{fleet.name}.tar.gz"
        fleet.variables = {**OLD, "evenkeel_snapshot": f"{fleet.archive.parent}/", f"{request.param}_preflight": False}
        fleet.use_oldest_python()
        fleet.play()
        fleet.seed(wait=False)
        yield fleet


def config_maps(fleet):
    return {item["metadata"]["name"] for item in fleet.get("configmaps")["items"]}


def versions(fleet):
    return {node["status"]["nodeInfo"]["kubeletVersion"] for node in fleet.get("nodes")["items"]}


def authority(fleet):
    return yaml.safe_load(fleet.kubeconfig.read_text())["clusters"][0]["cluster"]["certificate-authority-data"]


def aged(fleet, host, certificate, issuer, days):
    """The same certificate, as if it had been made for a year of which these days are left."""
    old, end = x509.load_pem_x509_certificate(certificate.encode()), datetime.now(timezone.utc) + timedelta(days=days)
    key = serialization.load_pem_private_key(fleet.shell(host, f"cat {issuer}.key").encode(), None)
    builder = x509.CertificateBuilder(
        old.issuer, old.subject, old.public_key(), 7, end - timedelta(days=365), end, list(old.extensions)
    )
    return builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()


def age(fleet, host, days):
    for leaf, issuer in LEAVES[fleet.distribution].items():
        certificate = aged(fleet, host, fleet.shell(host, f"cat {leaf}.crt"), issuer, days)
        fleet.shell(host, f"cat >{leaf}.crt <<END\n{certificate}END")


def test_a_backup_is_private_and_stays_while_it_is_younger_than_max_age(fleet):
    starts = fleet.starts()
    assert (fleet.play("backup", "--check").nodes("snapshot"), fleet.archive.exists()) == (fleet.servers[:1], False)
    saved = fleet.play("backup", "-vvv")
    assert stat.S_IMODE(fleet.archive.stat().st_mode) == 0o600
    assert "PRIVATE KEY" not in saved.output
    assert (len(saved.changed), saved.result["snapshot"]["path"]) == (1, str(fleet.archive))

    content = fleet.archive.read_bytes()
    assert (fleet.play("backup", evenkeel_max_age=3600).changed, fleet.archive.read_bytes()) == (set(), content)
    cut = fleet.folder / "cut.tar.gz"
    cut.write_bytes(content[: len(content) // 2])
    assert "damaged_archive" in fleet.play("restore", fails=True, evenkeel_snapshot=str(cut)).codes
    replaced = fleet.play("backup", evenkeel_snapshot=str(cut), evenkeel_force=True)
    assert replaced.result["snapshot"]["id"] != saved.result["snapshot"]["id"]
    assert fleet.starts() == starts


def test_a_restore_in_place_that_is_killed_holds_up_the_rest_and_is_finished(fleet):
    everyone, data = fleet.servers + fleet.workers, DATA[fleet.distribution]
    if not fleet.archive.exists():
        fleet.play("backup")
    later = f"later-{uuid.uuid4().hex[:6]}"
    fleet.kubectl("create", "configmap", later)
    fleet.kubectl("delete", "configmap", "survivor")
    for host in everyone:
        fleet.shell(host, f"mkdir -p {data}/volumes; echo kept >{data}/volumes/file")
    if fleet.distribution == "microk8s":
        # To the worker it is as if the control planes had moved.
        moved = f"sed -i 's/address: .*/address: 127.0.0.1:1/' {SNAP}/current/args/traefik/provider.yaml"
        fleet.shell(fleet.workers[0], moved)

    fleet.kill_at("restore", r"TASK .* Rejoin", after=4)
    refused = fleet.play(fails=True)
    assert ("restore_unfinished" in refused.codes, refused.changed) == (True, set())
    assert f"evenkeel_snapshot={fleet.archive}" in refused.result["msg"]

    finished = fleet.play("restore")
    assert finished.nodes("restore") == []
    fleet.check(finished)
    assert later not in config_maps(fleet)
    assert {fleet.shell(host, f"cat {data}/volumes/file") for host in everyone} == {"kept"}
    assert all(fleet.shell(host, f"grep -rl {later} {data}/evenkeel-aside-*") for host in fleet.servers[:1])


def test_an_upgrade_that_is_killed_is_continued_and_loses_no_write(fleet):
    old, new = VERSIONS[fleet.distribution]
    fleet.variables.update(NEW)
    # With two control planes, one is dqlite's only voter.
    with client_writing(fleet, outage=len(fleet.servers) < 3):
        fleet.kill_at("upgrade", r"TASK .* Uncordon", after=0)
        assert versions(fleet) == {old, new}
        continued = fleet.play("upgrade")
    assert (continued.nodes("upgrade")[-1:], versions(fleet)) == (fleet.workers, {new})
    assert len(list(fleet.archive.parent.glob("*-before-upgrade-*"))) == 1
    assert not [node for node in fleet.get("nodes")["items"] if node["spec"].get("unschedulable")]
    fleet.check(continued)
    assert fleet.play("upgrade").changed == fleet.play().changed == set()


def test_site_renews_certificates_in_turn_and_when_all_have_run_out(fleet):
    last, starts = fleet.servers[-1], fleet.starts()
    age(fleet, last, 10.5)
    config = yaml.safe_load(fleet.kubeconfig.read_text())
    user, issuer = config["users"][0]["user"], {"k3s": f"{K3S}/server/tls/client-ca"}.get(fleet.distribution)
    mine = base64.b64decode(user["client-certificate-data"]).decode()
    mine = aged(fleet, last, mine, issuer or f"{SNAP}/current/certs/ca", -1)
    user["client-certificate-data"] = base64.b64encode(mine.encode()).decode()
    fleet.kubeconfig.write_text(yaml.safe_dump(config))
    info = fleet.module(last, "cluster_info")
    assert (info["cluster"]["certificates"][0]["days_left"], info["problems"][0]["code"]) == (
        10,
        "certificate_expiring",
    )

    renewed = fleet.play()
    assert renewed.nodes("renew_certificates") == [last]
    assert [host for host, start in fleet.starts().items() if start != starts[host]] == [last]
    assert renewed.result["cluster"]["certificates"][0]["days_left"] > 300
    assert fleet.kubectl("get", "--raw=/readyz") == "ok"

    for host in fleet.servers:
        age(fleet, host, -1)
    eventually(lambda: not fleet.module(last, "cluster_info")["cluster"]["healthy"])
    revived = fleet.play()
    assert revived.result["cluster"]["certificates"][0]["days_left"] > 300
    fleet.check(revived)


@pytest.mark.parametrize("days", [10, -1])
def test_a_microk8s_worker_is_issued_new_certificates_and_keeps_its_flags(fleet, days):
    if fleet.distribution == "k3s":
        pytest.skip("a k3s agent fetches its certificates at each start")
    worker, certs, flags = fleet.workers[0], f"{SNAP}/current/certs", f"cat {SNAP}/current/args/kubelet"
    for name in ("kubelet", "proxy"):
        old = aged(fleet, fleet.servers[0], fleet.shell(worker, f"cat {certs}/{name}.crt"), f"{certs}/ca", days)
        embed = f"s|client-certificate-data: .*|client-certificate-data: {base64.b64encode(old.encode()).decode()}|"
        fleet.shell(worker, f"cat >{certs}/{name}.crt <<END\n{old}END")
        fleet.shell(worker, f"sed -i '{embed}' {SNAP}/current/credentials/{name}.config")
    fleet.shell(worker, f"echo --max-pods={100 + days} >>{SNAP}/current/args/kubelet; systemctl restart {KUBELITE}")
    before, starts = fleet.shell(worker, flags), fleet.starts()

    renewed = fleet.play("site", "-vvv")
    assert ("PRIVATE KEY" in renewed.output, renewed.changed, fleet.shell(worker, flags)) == (False, {worker}, before)
    assert [host for host, start in fleet.starts().items() if start != starts[host]] == [worker]
    assert min(one["days_left"] for one in renewed.result["cluster"]["certificates"] if one["node"] == worker) > 3000
    fleet.check(renewed)
    assert fleet.kubectl("get", f"--raw=/api/v1/nodes/{worker}/proxy/healthz") == "ok"
    assert fleet.play().result["steps"] == []


def test_a_microk8s_kubelet_whose_certificate_names_a_former_address_gets_a_new_one(fleet):
    if fleet.distribution == "k3s":
        pytest.skip("k3s issues the kubelet's certificate at each start")
    nodes, certs = [fleet.servers[-1], fleet.workers[0]], f"{SNAP}/current/certs"
    for node in nodes:
        own = x509.load_pem_x509_certificate(fleet.shell(node, f"cat {certs}/kubelet.crt").encode())
        key = serialization.load_pem_private_key(fleet.shell(fleet.servers[0], f"cat {certs}/ca.key").encode(), None)
        builder = x509.CertificateBuilder(
            own.issuer, own.subject, own.public_key(), 7, own.not_valid_before_utc, own.not_valid_after_utc
        ).add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("192.0.2.1"))]), critical=False)
        former = builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
        fleet.shell(node, f"cat >{certs}/kubelet.crt <<END\n{former}END")
    assert fleet.play().nodes("restart") == nodes
    assert {fleet.kubectl("get", f"--raw=/api/v1/nodes/{node}/proxy/healthz") for node in nodes} == {"ok"}
    assert fleet.play().result["steps"] == []


def test_the_archive_of_another_cluster_brings_its_authority_and_its_data(fleet):
    """That of k3s is made by its own script, and so on SQLite."""
    other = Fleet(fleet.distribution, fleet.machines, fleet.control, fleet.folder, f"{fleet.name}-other")
    other.servers = fleet.hosts[-1:]
    other.variables = {**fleet.variables, "k3s_version": OLD["k3s_version"]}
    if fleet.distribution == "k3s":
        run(*fleet.control("install-k3s"), *other.servers, "server", K3S_TOKEN=other.data, timeout=300)
    other.play()
    other.seed(wait=False)
    saved = other.play("backup").result["snapshot"]
    assert saved["datastore"] == {"k3s": "sqlite", "microk8s": "dqlite"}[fleet.distribution]
    fleet.power("off", *other.servers)

    restored = fleet.play("restore", evenkeel_snapshot=saved["path"])
    assert (authority(fleet), restored.codes) == (authority(other), set())
    own, fleet.data = fleet.data, other.data
    fleet.check(restored)
    fleet.data = own


def test_blank_hosts_get_the_archives_version_and_take_an_upgrade_from_files(fleet):
    """The worker has the name of a control plane in the archive."""
    old, new = VERSIONS[fleet.distribution]
    fleet.power("wipe", *fleet.hosts)
    fleet.kubeconfig.unlink()
    fleet.servers, fleet.workers = fleet.hosts[-1:], fleet.hosts[:1]
    fleet.variables = {name: value for name, value in fleet.variables.items() if name not in (*OLD, INTERPRETER)}
    fleet.check(fleet.play("restore"))
    assert versions(fleet) == {old}

    files = fleet.folder / "files"
    files.mkdir()
    if fleet.distribution == "k3s":
        urlretrieve(f"{os.environ['EVENKEEL_K3S_RELEASES']}/v1.31.4%2Bk3s2/k3s", files / "k3s")  # noqa: S310
    else:
        download = "mkdir /root/snaps; cd /root/snaps; snap download microk8s --channel=1.31 >&2"
        archive = f"""{CTR} images tag "$({CTR} images list --quiet | grep pause: | head -1)" {SIDELOADED} >&2
            {CTR} images export images.tar {SIDELOADED} >&2; {CTR} images remove {SIDELOADED} >&2; ls"""
        for name in fleet.shell(fleet.workers[0], f"{download}\n{archive}").split():
            (files / name).write_bytes(base64.b64decode(fleet.shell(fleet.workers[0], f"base64 /root/snaps/{name}")))
    fleet.variables.update(k3s_airgap_dir=str(files), microk8s_snap_dir=str(files))
    upgraded = fleet.play("upgrade", evenkeel_drain=False)
    assert (versions(fleet), Path(upgraded.result["snapshot"]["path"]).parent) == ({new}, fleet.archive.parent)
    for host in fleet.servers + fleet.workers if fleet.distribution == "microk8s" else ():
        assert SIDELOADED in fleet.shell(host, f"{CTR} images list --quiet").split()
    assert fleet.play("upgrade").changed == set()
