"""Add-ons, against commands that behave as upstream's do."""

from __future__ import annotations

import json

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.commands import Completed
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.addons import Addons
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.snapd import Snapd
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.facts import arguments_digest
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.system.host import Host
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.api import Kube, api_error
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig

COREFILE = ".:53 {\n    forward . %s\n}\n"
RECORDS = {"db.example.test": ("192.0.2.5",)}


class Cluster(Host, Kube):
    def __init__(self, root):
        super().__init__(root)
        self.maps = {"coredns": {"Corefile": DnsConfig(COREFILE % "8.8.8.8").with_records(RECORDS).corefile}}
        self.enabled = {"core/dns": True, "core/registry": True, "core/metallb": False, "community/keda": False}
        self.switched = []
        self.fails = False

    def run(self, argv, *_args, **options):
        _command, verb, name, *arguments = argv
        if verb == "status":
            lines = (f"{title}: {'enabled' if on else 'disabled'}" for title, on in self.enabled.items())
            return Completed(0, "\n".join(("microk8s is running", "addons:", *lines)).encode(), "")
        self.env = options["env"]
        self.switched.append(" ".join(argv[1:]))
        self.enabled[next(title for title in self.enabled if title.endswith(name))] = verb == "enable"
        if name == "dns":
            self.maps.pop("coredns", None)
            self.maps.update({"coredns": {"Corefile": COREFILE % " ".join(arguments)}} if verb == "enable" else {})
        return Completed(int(self.fails), f"{verb} with {' '.join(arguments).partition('=')[2]}".encode(), "")

    def send(self, method, path, body, _deadline):
        name = body["metadata"]["name"] if body else path.rpartition("/")[2]
        if name == "nodes":
            return json.dumps(
                {"items": [{"status": {"addresses": [{"type": "InternalIP", "address": "203.0.113.9"}]}}]}
            )
        if "/pods" in path:
            return "{}"
        if (name in self.maps) == (method == "POST"):
            raise api_error("AlreadyExists" if method == "POST" else "NotFound", name)
        if body:
            self.maps[name] = body.get("data", {})
        return json.dumps({"metadata": {"name": name}, "data": self.maps[name]})

    @property
    def addons(self):
        return Addons(self, self, Deadline(5))


def test_host_records_survive_new_arguments_for_dns_also_when_the_first_try_fails(tmp_path):
    cluster = Cluster(tmp_path)
    assert not cluster.addons.set("dns", ())
    cluster.fails = True
    with pytest.raises(KubeError, match="did not take effect"):
        cluster.addons.set("dns", ["192.0.2.53"])
    assert cluster.addons.enabled()["dns"] not in ("", arguments_digest(["192.0.2.53"]))

    cluster.fails = False
    assert [cluster.addons.set("dns", ["192.0.2.53"]) for _run in range(2)] == [True, False]
    assert cluster.switched == ["disable dns", "enable dns 192.0.2.53"] * 2
    assert DnsConfig(cluster.maps["coredns"]["Corefile"]).records == RECORDS
    assert cluster.maps["evenkeel-addons"] == {"dns": arguments_digest(["192.0.2.53"])}


def test_new_arguments_for_dns_change_the_forwarders_and_keep_other_edits(tmp_path):
    cluster = Cluster(tmp_path)
    edited = ".:53 {\n    log\n    forward . %s {\n        prefer_udp\n    }\n}\n"
    edited += "office.test:53 {\n    forward . 192.0.2.9\n}\n"
    cluster.maps["coredns"]["Corefile"] = edited % "8.8.8.8 8.8.4.4"
    assert cluster.addons.set("dns", ["192.0.2.53"])
    assert cluster.maps["coredns"]["Corefile"] == edited % "192.0.2.53"


def test_data_and_secrets_are_safe(tmp_path):
    cluster = Cluster(tmp_path)
    with pytest.raises(RefusalError, match="may delete its data"):
        cluster.addons.set("registry", ["--size=40Gi"])
    with pytest.raises(KubeError, match="has no add-on nosuch/metallb"):
        cluster.addons.set("nosuch/metallb", ())
    assert cluster.switched == []

    cluster.fails = True
    with pytest.raises(KubeError) as failure:
        cluster.addons.set("community/keda", ["--password=s3cret"])
    assert "s3cret" not in f"{failure.value}{cluster.maps}"
    # Like `disable hostpath-storage`, which ends with 1 after it has done its work.
    assert cluster.addons.set("registry", None)
    assert cluster.addons.enabled().keys() == {"dns", "keda", "community/keda"}


def test_an_addon_reaches_every_node_without_the_proxy(tmp_path, monkeypatch):
    monkeypatch.setattr(Snapd, "proxy", lambda _self: {"HTTPS_PROXY": "http://proxy:3128", "NO_PROXY": "192.0.2.0/24"})
    cluster = Cluster(tmp_path)
    assert cluster.addons.set("metallb", ())
    assert (cluster.env["https_proxy"], cluster.env["no_proxy"]) == ("http://proxy:3128", "192.0.2.0/24,203.0.113.9")


def test_rbac_is_never_disabled_in_order_to_finish_enabling_it(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.enabled["core/rbac"], cluster.maps["evenkeel-addons"] = True, {"rbac": "unfinished"}
    assert [cluster.addons.set("rbac", ()) for _run in range(2)] == [True, False]
    assert cluster.switched == ["enable rbac"]


def test_an_addon_is_not_disabled_for_new_arguments_where_sudo_would_keep_it_from_coming_back(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.write("/snap/microk8s/current/meta/snap.yaml", "version: v1.33.5\n")
    cluster.path("/usr/bin").mkdir(parents=True)
    cluster.path("/usr/bin/sudo").symlink_to("sudo-rs")
    assert not cluster.addons.set("dns", ())
    with pytest.raises(RefusalError, match="sudo-rs"):
        cluster.addons.set("dns", ["192.0.2.53"])
    assert cluster.switched == []


def test_each_node_has_its_own_arguments_for_an_addon_that_is_its_own(tmp_path):
    first, second = Cluster(tmp_path), Cluster(tmp_path)
    second.maps = first.maps
    for name, node in (("a", first), ("b", second)):
        node.hostname, node.enabled["core/host-access"] = (lambda name=name: name), False
    for address in ("ip=192.0.2.1", "ip=192.0.2.2"):
        assert [node.addons.set("host-access", [address]) for node in (first, second, first)] == [True, True, False]
    assert second.switched[-1] == "enable host-access ip=192.0.2.2"
    assert first.addons.set("host-access", None)
    assert second.addons.enabled()["host-access"] == arguments_digest(["ip=192.0.2.2"])


def test_prometheus_is_only_kept_where_an_old_release_has_enabled_it(tmp_path):
    cluster = Cluster(tmp_path)
    cluster.enabled["core/prometheus"] = True
    assert not cluster.addons.set("prometheus", ())
    cluster.enabled["core/prometheus"] = False
    with pytest.raises(RefusalError, match="observability"):
        cluster.addons.set("prometheus", ())
    assert cluster.switched == []
