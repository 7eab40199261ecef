"""Restoring a fleet from the snapshots that k3s takes by itself."""

from __future__ import annotations

import base64
import zipfile

import pytest

from support.live.fleet import hosts_for

pytestmark = pytest.mark.extended

SERVER = "/var/lib/rancher/k3s/server"


def listed(fleet, host):
    return [line.split()[0] for line in fleet.shell(host, "k3s etcd-snapshot ls").splitlines()[1:]]


def config_maps(fleet):
    return {item["metadata"]["name"] for item in fleet.get("configmaps")["items"]}


def test_a_snapshot_of_k3s_is_restored_in_place_by_name_and_onto_blank_hosts_from_a_copy(tmp_path):
    with hosts_for("k3s", 2, tmp_path) as fleet:
        server, worker = fleet.hosts
        fleet.servers, fleet.workers = [server], [worker]
        fleet.variables = {"k3s_preflight": False, "k3s_config": {"servers": {"etcd-snapshot-compress": True}}}
        fleet.use_oldest_python()
        fleet.play()
        fleet.seed(wait=False)
        # k3s writes this annotation, and the stand-in does not.
        fleet.kubectl("annotate", "node", server, 'k3s.io/node-args=["server","--etcd-snapshot-compress","true"]')
        # The stand-in has no schedule. This is the name that a scheduled one gets.
        fleet.shell(server, "k3s etcd-snapshot save --name etcd-snapshot")
        (name,) = listed(fleet, server)
        assert name.startswith(f"etcd-snapshot-{server}-")
        token, starts = fleet.shell(server, f"cat {SERVER}/token"), fleet.starts()
        copy = tmp_path / "copy.zip"
        copy.write_bytes(base64.b64decode(fleet.shell(server, f"base64 {SERVER}/db/snapshots/{name}")))
        plain = zipfile.ZipFile(copy).extract(name.removesuffix(".zip"), tmp_path)
        fleet.kubectl("create", "configmap", "later")
        fleet.kubectl("delete", "configmap", "survivor")

        unknown = fleet.play("restore", "--check", fails=True, evenkeel_snapshot="yesterday")
        assert (unknown.codes, f"{server} has {name}." in unknown.result["msg"]) == ({"no_archive"}, True)
        fleet.shell(server, f"cd {SERVER}/db/snapshots; head -c 50000 {name} >cut.zip")
        assert fleet.play("restore", fails=True, evenkeel_snapshot="cut.zip").codes == {"damaged_archive"}
        planned = fleet.play("restore", "--check", "-vvv", evenkeel_snapshot=str(copy))
        assert (planned.nodes("restore"), planned.result["snapshot"]["version"]) == ([server], "v1.31.4+k3s1")
        assert token.rpartition(":")[2] not in planned.output
        assert fleet.starts() == starts

        fleet.variables["evenkeel_snapshot"] = name
        fleet.kill_at("restore", r"TASK .* Rejoin", after=0)
        assert f"evenkeel_snapshot={name}," in fleet.play(fails=True).result["msg"]
        finished = fleet.play("restore")
        assert (finished.nodes("restore"), finished.result["snapshot"]["path"]) == ([], name)
        fleet.check(finished)
        assert "later" not in config_maps(fleet)
        assert name in listed(fleet, server)

        # The hosts change roles, so that the server has another name and address.
        fleet.power("wipe", server, worker)
        fleet.kubeconfig.unlink()
        fleet.servers, fleet.workers = [worker], [server]
        fleet.variables = {"k3s_preflight": False, "evenkeel_snapshot": plain}
        wrong = fleet.play("restore", fails=True, k3s_token="another")  # noqa: S106
        assert ("k3s_token is another" in wrong.result["msg"], wrong.changed) == (True, set())
        fleet.variables["k3s_token"] = token
        other = fleet.play("restore", fails=True, k3s_config={"servers": {"service-cidr": "10.99.0.0/16"}})
        assert "The archive has service-cidr 10.43.0.0/16" in other.result["msg"]
        fleet.check(fleet.play("restore"))
        assert fleet.shell(worker, f"cat {SERVER}/token") == token
        assert fleet.play().changed == set()
