"""What check mode refuses for k3s on hosts, before anything is stored, and what a joining host is given."""

from __future__ import annotations

from dataclasses import replace

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.host.distribution import K3s
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import BINARY
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import paths
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Node, Role
from support.inventories import RULES, VERSION, Inventory, variables_of
from support.k3s_hosts import HEAD, LAYOUT, UNIT, adopting

OLD, NEWER = "v1.27.7+k3s1", "v1.32.1+k3s1"
PEM = "-----BEGIN CERTIFICATE-----\nYWJj\n-----END CERTIFICATE-----\n"


def air_gap(folder, version):
    flags = f'build\t-ldflags=" -X github.com/k3s-io/k3s/pkg/version.Version={version} -X k8s.io/x=v1.0.0+k3s1"'
    (folder / "k3s").write_bytes(b"\x7fELF\xff" + flags.encode())
    return str(folder)


def test_too_old_a_release_is_refused_however_it_is_asked_for(tmp_path):
    for options in ({"version": OLD}, {"channel": "v1.27"}, {"airgap_dir": air_gap(tmp_path, OLD)}):
        assert "would run k3s v1.27" in Inventory(new="s1 w1", **options).refusal()["k3s_too_old"]
    assert Inventory(new="s1", channel="v1.29").only("found") == ["s1"]


def test_an_old_cluster_on_etcd_is_not_taken_over_but_one_of_ours_goes_on():
    inventory = Inventory("s1").change("s1", "installation", version=OLD)
    assert inventory.outline() == []
    assert f"runs k3s {OLD}" in inventory.with_facts("s1", record=None).refusal()["k3s_too_old"]
    assert inventory.change("s1", "installation", joined=False).outline() == ["configure s1"]


@pytest.mark.parametrize("version", ["v1.25.16+k3s4", "v1.26.9+k3s1", "v1.27.6+k3s1", "v1.28.2+k3s1"])
@pytest.mark.parametrize("operation", ["site", "upgrade", "reboot", "backup"])
def test_an_etcd_without_its_gateway_is_not_said_to_have_lost_quorum(operation, version):
    inventory = Inventory("s1 s2 s3")
    for name, member in inventory.voters.items():
        inventory.change(name, "installation", version=version).voters[name] = replace(member, healthy=False)
    assert list(inventory.refusal(operation)) == ["k3s_too_old"]
    assert inventory.only("uninstall", "reset")


def test_an_air_gap_with_another_release_is_refused(tmp_path):
    folder = air_gap(tmp_path, NEWER)
    refused = Inventory(new="s1", airgap_dir=folder, version=VERSION).refusal()
    assert f"is k3s {NEWER}, but k3s_version is {VERSION}" in refused["airgap_incomplete"]
    assert f"demo runs {VERSION}" in Inventory("s1", "w1").ask("w1", airgap_dir=folder).refusal()["airgap_incomplete"]


@pytest.mark.parametrize("lagging", ["listed", "silent", "dropped", "not restarted"])
def test_a_host_that_joins_during_an_upgrade_is_no_newer_than_any_api_server(lagging):
    inventory = Inventory("s1 s2 s3", "w1")
    for name in ("s1", "s2"):
        inventory.change(name, "installation", version=NEWER).node(name, version=NEWER)
    {
        "listed": str,
        "silent": inventory.cut_off,
        "dropped": inventory.unlist,
        "not restarted": lambda name: inventory.change(name, "installation", version=NEWER),
    }[lagging]("s3")
    assert inventory.steps("install")["w1"].args.package["version"] == VERSION


def with_ca(path):
    tls = f"{{ca_file: {path}, insecure_skip_verify: false}}"
    return f"mirrors:\n  '*':\nconfigs:\n  r.test:\n    auth: {{username: me, password: 0123}}\n    tls: {tls}\n"


def test_a_ca_file_on_the_controller_is_sent_to_the_host(tmp_path):
    (tmp_path / "ca.pem").write_text("\ufeff" + PEM.replace("\n", "\r\n"))
    inventory = Inventory("s1", registries=with_ca(tmp_path / "ca.pem"))
    held = inventory.hosts["s1"].installation.files
    config = yaml.safe_load(held[paths.REGISTRIES])["configs"]["r.test"]
    assert (held[config["tls"].pop("ca_file")], config["tls"], config["auth"]["password"]) == (PEM, {}, "0123")
    assert inventory.outline() == inventory.ask().outline() == []

    (tmp_path / "ca.pem").write_text(PEM.replace("YWJj", "eHl6"))
    restart = inventory.ask(registries=with_ca(tmp_path / "ca.pem")).steps("restart")["s1"]
    sent = [text for path, text in restart.args.settings["files"].items() if paths.REGISTRY_FILES in path]
    assert sent == ["", PEM.replace("YWJj", "eHl6")]


def test_a_ca_file_that_the_host_has_stays_its_own(tmp_path):
    path = tmp_path / "ca.pem"
    path.write_text(PEM)
    inventory = Inventory(new="s1", registries=with_ca(path)).with_facts("s1", present_paths=(str(path),))
    assert inventory.hosts["s1"].spec.host_paths == (str(path),)
    assert inventory.steps("install")["s1"].args.settings["files"][paths.REGISTRIES] == with_ca(path)


def test_a_file_that_is_nowhere_or_is_no_certificate_is_refused(tmp_path):
    inventory = Inventory("s1").ask(registries=with_ca(tmp_path / "ca.pem"))
    assert "r.test.tls.ca_file" in inventory.refusal()["bad_variable"]
    (tmp_path / "ca.pem").write_text("<html>")
    assert "holds no certificate" in inventory.ask(registries=with_ca(tmp_path / "ca.pem")).refusal()["bad_variable"]
    assert "names /etc/f.json" in inventory.ask(config={"flannel-conf": "/etc/f.json"}).refusal()["bad_variable"]
    assert inventory.with_facts("s1", present_paths=("/etc/f.json",)).only("restart") == ["s1"]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"registries": {"mirrors": ["docker.io"]}}, "k3s_registries.mirrors must be a mapping"),
        ({"registries": {"mirrors": {"a.test": {"endpoint": "https://b.test"}}}}, "endpoint must be a list"),
        ({"registries": {"mirrors": {"a.test": {"endpoints": ["https://b.test"]}}}}, "endpoints"),
        ({"registries": {"configs": {"a.test": {"tls": {"ca": PEM}}}}}, "takes a path as ca_file"),
        ({"manifests": {"a": "kind: A\n---\nname: b\n"}}, "each with a kind"),
        ({"manifests": {"a": "kind: A", "a.yaml": "kind: B"}}, "differ only in their ending"),
        ({"config": {"https-listen-port": 70000}}, "number of a port"),
        ({"config": {"egress-selector-mode": "off"}}, "must be one of"),
        ({"config": {"token": "one"}, "token": "another"}, "disagree"),
        ({"state": "absent"}, "run evenkeel.kube.reset"),
    ],
)
def test_a_value_that_k3s_would_stop_at_or_pass_over_is_refused(options, said):
    assert said in variables_of(**options).error


def test_a_new_cluster_cannot_have_the_full_token_of_another():
    assert "existing cluster" in Inventory(new="s1", token="K10ab::server:abc").refusal()["bad_variable"]  # noqa: S106


def test_a_node_registers_with_all_its_taints_but_none_twice(staged):
    unit = f"{HEAD}ExecStart={BINARY} server --node-taint a=1:NoSchedule\n"
    adopting(staged, {UNIT: unit, paths.CONFIG: "node-taint: [b:NoExecute]\n# c:NoSchedule\n"})
    own = {"a:NoSchedule": "2", "c:NoSchedule": ""}
    labels_and_taints = LabelsAndTaints(taints=own, other_taints={"b:NoExecute": "", "b:NoSchedule": "x"})
    for _attempt in range(2):
        K3s(staged.host, Deadline(30)).join(Node("s1", Role.CONTROL_PLANE, "192.0.2.1"), {}, labels_and_taints, {})
        assert yaml.safe_load(staged.host.read(LAYOUT.join))["node-taint+"] == ["b=x:NoSchedule", "c:NoSchedule"]


def test_the_pod_range_must_have_room_for_every_node():
    small = {"cluster-cidr": "10.42.0.0/23"}
    assert "room for 2 node(s)" in Inventory(new="s1 w1 w2", config=small).refusal()["pod_range"]
    assert Inventory("s1", "w1", config=small).only("join") == ["w1"]
    assert "would have 3" in Inventory("s1 w1", "w2", config=small).unlist("w1").refusal()["pod_range"]
    wider = {**small, "kube-controller-manager-arg": ["node-cidr-mask-size=23"]}
    assert "room for 1 node(s)" in Inventory("s1 w1", config=small).ask(config=wider).refusal()["pod_range"]


@pytest.mark.parametrize("shared", [True, False])
def test_the_embedded_registry_needs_the_supervisors_port_on_agents_too_but_not_for_the_public(shared):
    fleet = Inventory("s1 w1", config={"embedded-registry": shared, "https-listen-port": 7443}).fleet()
    on_agents = [
        (need.sources, need.public) for need in RULES.needs(fleet).ports if need.port == 7443 and Role.WORKER in need.on
    ]
    assert on_agents == ([(tuple(Role), False)] if shared else [])


@pytest.mark.parametrize(
    ("config", "restarted"),
    [
        ({"disable": ["servicelb"]}, ["s2", "s3", "s1"]),
        ({"embedded-registry": True}, ["s2", "s3", "s1", "w1"]),
        ({"disable-network-policy": True}, ["s2", "s3", "s1", "w1"]),
    ],
)
def test_a_setting_that_is_compared_only_at_a_join_changes_on_all_servers_before_one_joins(config, restarted):
    inventory = Inventory("s1 s2 s3 w1", "s4").ask(config=config)
    order = [line for line in inventory.outline() if line.startswith(("restart", "join"))]
    assert order == [*(f"restart {name}" for name in restarted), "join s4"]
    assert "servers must agree" in inventory.ask("s4", config={}).refusal()["fixed_option"]
    assert "differs from that of s3" in inventory.limit("s1 s2").refusal()["fixed_option"]


def test_an_agent_restarts_once_for_a_switch_that_the_servers_already_have_or_have_lost():
    inventory = Inventory("s1", config={"embedded-registry": True})
    others = Inventory("s1 w1")
    inventory.hosts["w1"], inventory.nodes, inventory.leases = others.hosts["w1"], others.nodes, others.leases
    [restart] = inventory.steps("restart").values()
    assert (restart.host, restart.why) == ("w1", ("embedded-registry",))
    assert inventory.change("w1", "record", settings=restart.args.settings["kept"]).outline() == []
    assert inventory.ask(config={}).only("restart") == ["s1", "w1"]
