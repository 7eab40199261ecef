"""Finding CoreDNS's port and ConfigMaps, and the rules that would take a record's queries."""

from __future__ import annotations

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.corefile import Ports
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.layout import Layout, dns_service, layout_of
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig
from support.corefiles import DB, K3S, KUBEADM, OLD_K3S, RULES, refusal_code

OTHER_PORT = Layout(ports=Ports(1053))
WILDCARD = 'template IN A corp.test {\n  answer "{{ .Name }} 60 IN A 203.0.113.1"\n}\n'


def service(name="kube-dns", target=53, port=53, **labels):
    ports = [{"port": port, "protocol": "UDP", "targetPort": target}]
    return {"metadata": {"name": name, "labels": labels}, "spec": {"clusterIP": "10.96.0.10", "ports": ports}}


def spec(volume, args=("-conf", "/etc/coredns/Corefile"), **mount):
    mounts = [{"name": "config", "mountPath": "/etc/coredns", **mount}]
    container = {"args": args, "volumeMounts": mounts, "ports": [{"name": "dns", "containerPort": 1053}]}
    return {"containers": [{"name": "sidecar"}, container], "volumes": [{"name": "config", **volume}]}


def test_the_service_is_found_by_its_name_or_its_label():
    label = {"k8s-app": "kube-dns"}
    others = [service("external-dns"), service("metrics", port=9153, **label)]
    rke2 = service("rke2-coredns-rke2-coredns", **label)
    assert dns_service(others) is None
    assert dns_service([*others, rke2]) == rke2
    assert dns_service([rke2, service()]) == service()


@pytest.mark.parametrize(
    ("pod", "expected"),
    [
        (spec({"configMap": {"name": "other"}}), ("Corefile", True)),
        (spec({"configMap": {"name": "other", "items": [{"key": "k", "path": "Corefile"}]}}), ("k", True)),
        (spec({"configMap": {"name": "other"}}, ["--conf=/etc/coredns/main"]), ("main", True)),
        (spec({"projected": {"sources": [{"secret": {}}, {"configMap": {"name": "other"}}]}}), ("Corefile", True)),
        (spec({"configMap": {"name": "other"}}, mountPath="/etc/coredns/Corefile", subPath="k"), ("k", False)),
    ],
    ids=["whole", "items", "flag", "projected", "subPath"],
)
def test_the_config_map_is_the_one_that_the_pods_mount(pod, expected):
    key, refreshed = expected
    assert layout_of(service(), pod) == Layout("other", key, None, refreshed)
    assert DnsConfig(KUBEADM, layout=layout_of(service(), pod)).reloads == refreshed


def test_a_corefile_that_is_not_in_a_config_map_is_refused():
    assert refusal_code(layout_of, service(), spec({"secret": {}})) == "no_coredns"


def test_the_port_is_the_services_target():
    pod = spec({"configMap": {"name": "coredns"}}, ["-dns.port", "1053", "-conf", "/etc/coredns/Corefile"])
    assert [layout_of(service(target=target), pod).ports for target in (54, "dns")] == [(54, 1053), (1053, 1053)]
    assert refusal_code(layout_of, service(target="typo"), pod) == "dns_down"


def test_records_go_to_the_services_port_and_move_there():
    text = K3S.replace(":53", ":1053")
    misplaced = {"evenkeel.server": f"db.corp.test:53 {{\n{RULES}}}\n"}
    config = DnsConfig(text, misplaced, layout=OTHER_PORT)
    assert config.with_records(config.records).custom == {"evenkeel.override": RULES}
    own = DnsConfig(OLD_K3S.replace(":53", ":1053"), layout=OTHER_PORT).with_records(DB)
    assert "db.corp.test:1053 {" in own.custom["evenkeel.server"]
    assert refusal_code(DnsConfig(KUBEADM, layout=OTHER_PORT).with_records, DB) == "bad_corefile"


def test_an_import_from_a_folder_that_is_not_mounted_is_not_used():
    added = DnsConfig(K3S, layout=Layout(custom_map=None)).with_records(DB)
    assert (added.custom, added.records) == ({}, DB)


@pytest.mark.parametrize(
    "rule",
    [
        "rewrite name db.corp.test other.test",
        "rewrite continue name exact DB.corp.test. other.test",
        "rewrite name suffix .corp.test .other.test answer auto",
        "rewrite name prefix db. sql.",
        "rewrite name substring corp other",
        "rewrite stop {\n  name regex (.+)[.]corp[.]test {1}.x\n  answer name (.+)[.]x {1}.corp.test\n}",
    ],
)
def test_a_rewrite_of_the_name_is_refused_with_its_place(rule):
    places = {
        "the key z.override of coredns-custom": DnsConfig(K3S, {"z.override": rule}),
        "the Corefile": DnsConfig(KUBEADM.replace("errors", rule)),
    }
    for place, config in places.items():
        config.check_names(["web.example.test"])
        with pytest.raises(RefusalError) as caught:
            config.check_names(DB)
        assert f"`{' '.join(rule.split())}` in {place}" in str(caught.value)


def test_a_name_that_an_earlier_rewrite_exempts_gets_its_record():
    rules = {"a.override": "rewrite stop name db.corp.test db.corp.test", "b.override": "rewrite name suffix .test .x"}
    DnsConfig(K3S, rules).check_names(DB)
    assert refusal_code(DnsConfig(K3S, rules).check_names, ["web.corp.test"]) == "record_shadowed"


@pytest.mark.parametrize(
    ("template", "first"),
    [
        (WILDCARD, True),
        ("template ANY AAAA {\n  rcode NOERROR\n}", True),
        ("template IN A {\n  match ^web\n}", True),
        ("template IN A {\n  match ^web\n  fallthrough\n}", False),
        (WILDCARD.replace("IN A corp", "IN TXT corp"), False),
        (WILDCARD.replace("corp", "other"), False),
    ],
)
def test_records_get_ahead_of_a_template_in_an_earlier_key(template, first):
    config = DnsConfig(K3S, {"00-base.override": template})
    config.check_names(DB)
    added = config.with_records(DB)
    assert (added.custom[min(added.custom)] == RULES, added.records) == (first, DB)
    assert added.with_records({}) == config


def test_a_template_above_the_import_is_refused_and_one_below_it_is_harmless():
    DnsConfig(K3S.replace("    forward", f"{WILDCARD}    forward")).check_names(DB)
    assert (
        refusal_code(DnsConfig(K3S.replace("    hosts", f"{WILDCARD}    hosts")).check_names, DB) == "record_shadowed"
    )
