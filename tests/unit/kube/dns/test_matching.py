"""Wildcards and aliases: what users may type, the rules that they become, and which record answers."""

from __future__ import annotations

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.corefile import parse_corefile
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.edit import RecordsSpec
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.matching import followed, value_for
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig, parse_hosts
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.upgrade import with_lost_records
from support.corefiles import K3S, KUBEADM, OLD_K3S, refusal_code

ONE, TWO, THREE = ("192.0.2.1",), ("192.0.2.2",), ("192.0.2.3",)
NESTED = {"*.apps.test": ONE, "*.eu.apps.test": TWO, "db.eu.apps.test": THREE}


def parsed(hosts):
    return parse_hosts(hosts, need_addresses=True, plain=False)


def patterns(block):
    return [rule.options[0][1] for rule in block.directives if rule.words[:3] == ("template", "IN", "A")]


def test_wildcards_and_host_names_in_any_spelling():
    typed = {"*.Apps.Test.": " Web.Shop.SVC. ", "db.test": ["postgres"]}
    assert parsed(typed) == {"*.apps.test": ("web.shop.svc",), "db.test": ("postgres",)}


@pytest.mark.parametrize(
    "name", ["*", "*.", "*.*.test", "a.*.test", "*a.test", "**.test", "*.1", f"*.{'a.' * 124}test"]
)
def test_a_star_is_only_a_whole_first_label(name):
    with pytest.raises(KubeError, match="not a host name"):
        parsed({name: "192.0.2.1"})


@pytest.mark.parametrize(
    "value",
    ["192.0.2.300", "192.0.2.1:80", "db.test:5432", "http://db.test", "*.b.test", 'b" }', "{{ .Name }}", True, 5],
)
def test_a_value_is_an_address_or_a_host_name(value):
    with pytest.raises(KubeError, match="not an IP address"):
        parsed({"a.test": value})


@pytest.mark.parametrize("values", [["b.test", "c.test"], ["b.test", "192.0.2.1"]])
def test_a_host_name_stands_alone(values):
    with pytest.raises(KubeError, match="one host name"):
        parsed({"a.test": values})


def test_what_must_fit_in_etc_hosts_is_no_alias():
    with pytest.raises(KubeError, match="not an IP address"):
        parse_hosts({"a.test": "b.test"}, need_addresses=True)


def test_the_rules_of_a_wildcard_that_is_an_alias():
    text = DnsConfig(K3S).with_records({"*.apps.test": ("web.test",)}).custom["evenkeel.override"]
    options = '  match ^.+[.]apps[.]test[.]$\n  answer "{{ .Name }} 30 IN CNAME web.test."\n  fallthrough\n'
    assert f"template IN A apps.test {{\n{options}}}\ntemplate IN AAAA apps.test {{\n{options}}}\n" in text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("a.apps.test", ONE), ("a.b.apps.test", ONE), ("eu.apps.test", ONE), ("a.eu.apps.test", TWO)),
        *(("db.eu.apps.test", THREE), ("a.db.eu.apps.test", TWO), ("apps.test", None), ("myapps.test", None)),
    ],
)
def test_the_exact_name_answers_and_then_the_longest_wildcard(name, value):
    assert value_for(name, NESTED) == value


def test_the_rules_are_written_in_that_order():
    (block,) = parse_corefile(DnsConfig(KUBEADM).with_records(NESTED).corefile).blocks
    assert patterns(block) == ["^db[.]eu[.]apps[.]test[.]$", "^.+[.]eu[.]apps[.]test[.]$", "^.+[.]apps[.]test[.]$"]


def test_a_zone_gets_one_block_of_our_own_with_the_wildcards_that_reach_into_it():
    text = DnsConfig(OLD_K3S).with_records({"apps.test": TWO, "*.apps.test": ONE, "db.apps.test": THREE}).custom
    assert [(block.keys, patterns(block)) for block in parse_corefile(text["evenkeel.server"]).blocks] == [
        (("apps.test:53",), ["^apps[.]test[.]$", "^.+[.]apps[.]test[.]$"]),
        (("db.apps.test:53",), ["^db[.]apps[.]test[.]$", "^.+[.]apps[.]test[.]$"]),
    ]


@given(
    st.dictionaries(
        st.from_regex(r"(\*\.)?([ab]\.){0,2}test", fullmatch=True),
        st.ip_addresses().map(str) | st.sampled_from(["db", "db.example"]),
        max_size=6,
    ),
    st.sampled_from([KUBEADM, OLD_K3S, K3S]),
)
def test_what_is_written_is_read_back_and_leaves_no_trace(hosts, text):
    added = DnsConfig(text).with_records(parsed(hosts))
    assert added.records == parsed(hosts)
    assert added.with_records({}) == DnsConfig(text)


@pytest.mark.parametrize("name", ["*.local", "*.cluster.local", "*.svc.cluster.local", "*.shop.svc.cluster.local"])
def test_a_wildcard_over_the_clusters_names_is_refused(name):
    assert refusal_code(DnsConfig(KUBEADM).check_names, [name]) == "shadows_cluster"


@pytest.mark.parametrize(
    ("custom", "code"),
    [
        ({"a.override": "rewrite name regex ^[a-z-]+[.]apps[.]test b.test\n"}, "record_shadowed"),
        ({"a.server": "apps.test {\n  whoami\n}\n"}, "zone_taken"),
    ],
)
def test_a_wildcard_whose_queries_go_elsewhere_is_refused(custom, code):
    assert refusal_code(DnsConfig(K3S, custom).check_names, ["*.apps.test"]) == code


def test_a_service_gets_the_live_cluster_domain():
    spec = RecordsSpec({"a.test": ("web.shop.svc",), "b.test": ("web.shop",)}, True, False, frozenset(), True)
    config = spec.applied_to(DnsConfig(KUBEADM.replace("cluster.local", "k8s.corp")))
    assert config.records == {"a.test": ("web.shop.svc.k8s.corp",), "b.test": ("web.shop",)}
    assert spec.applied_to(config) == config


def test_aliases_lead_through_records_to_addresses_or_to_an_outside_name():
    records = {**NESTED, "a.test": ("b.test",), "b.test": ("x.eu.apps.test",), "c.test": ("d.test",), "d.test": ("db",)}
    assert [followed(name, records) for name in ("a.test", "c.test")] == [TWO, ("db",)]


@pytest.mark.parametrize(
    ("records", "said"),
    [
        ({"a.test": ("a.test",)}, "in a loop: a.test -> a.test."),
        ({"a.test": ("b.test",), "b.test": ("a.test",)}, "in a loop: a.test -> b.test -> a.test."),
        ({"*.a.test": ("in.a.test",)}, "in a loop: *.a.test -> in.a.test -> in.a.test."),
        ({f"n{number}.test": (f"n{number + 1}.test",) for number in range(9)}, "through more than 8 records"),
    ],
)
def test_aliases_that_coredns_would_follow_for_ever_are_refused(records, said):
    with pytest.raises(RefusalError) as refused:
        DnsConfig(KUBEADM).with_records(records)
    assert said in str(refused.value)


def test_a_removal_that_would_leave_a_loop_is_refused():
    config = DnsConfig(KUBEADM).with_records({"*.a.test": ("in.a.test",), "in.a.test": ONE})
    removal = RecordsSpec({"in.a.test": ()}, False, False, frozenset(), True)
    assert refusal_code(removal.applied_to, config) == "alias_loop"


def test_both_outlast_kubeadms_migration_beside_a_template_of_the_users():
    theirs = "template IN A apps.test {\nmatch ^theirs\nfallthrough\n}"
    records = {"*.apps.test": ONE, "db.test": ("db",)}
    before = DnsConfig(KUBEADM.replace("errors", theirs)).with_records(records)
    migrated = replace(before, corefile="".join(line for line in before.corefile.splitlines(True) if "#" not in line))
    assert with_lost_records(migrated, before.corefile) == before
