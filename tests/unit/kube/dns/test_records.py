"""Host records in Corefiles as people save them."""

from __future__ import annotations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.corefile import parse_corefile
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import (
    DnsConfig,
    desired_records,
    parse_hosts,
)
from support.corefiles import DB, K3S, KUBEADM, OLD_K3S, RULES, SAVED, refusal_code


def test_a_record_is_an_exact_match_at_the_top_of_the_block():
    indented = "".join(f"    {line}\n" for line in RULES.splitlines())
    assert DnsConfig(KUBEADM).with_records(DB) == DnsConfig(KUBEADM.replace(".:53 {\n", f".:53 {{\n{indented}"))


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_a_record_lands_beside_the_cluster_and_leaves_without_a_trace(text):
    added = DnsConfig(text).with_records(DB)
    parsed = parse_corefile(added.corefile)
    block = parsed.serving("db.corp.test")
    assert [block.has(word) for word in ("template", "kubernetes", "reload")] == [True] * 3
    assert parsed.cluster_domains == {"cluster.local"}
    assert added.records == DB
    assert added.with_records(DB) == added
    assert added.with_records({}) == DnsConfig(text)


def test_records_survive_an_editor_that_changes_line_ends():
    edited = DnsConfig(DnsConfig(KUBEADM).with_records(DB).corefile.replace("\n", "\r\n"))
    assert edited.records == DB
    assert edited.with_records({}).corefile == SAVED["crlf"]


def test_a_record_goes_to_the_block_that_gets_its_queries():
    text = KUBEADM + "Corp.Test.:53 {\n  forward . 192.0.2.53\n}\n"
    added = DnsConfig(text).with_records({**DB, "xcorp.test": ("2001:db8::1",)})
    root, corp = parse_corefile(added.corefile).blocks
    assert root.arguments("template") == ["IN", "A", "xcorp.test", "IN", "AAAA", "xcorp.test"]
    assert corp.arguments("template") == ["IN", "A", "db.corp.test", "IN", "AAAA", "db.corp.test"]


@pytest.mark.parametrize(
    "text",
    [
        K3S,
        K3S.replace("\n", "\r\n"),
        "(custom) {\n  import /etc/coredns/custom/*.override\n}\n.:53 {\n  import custom\n}\n",
    ],
    ids=["k3s", "crlf", "snippet"],
)
def test_a_corefile_that_imports_overrides_is_never_written(text):
    before = DnsConfig(text, {"theirs.override": "log\n"})
    added = before.with_records(DB)
    assert added == DnsConfig(text, {"theirs.override": "log\n", "evenkeel.override": RULES})
    assert added.with_records({}) == before


@pytest.mark.parametrize(
    "rules",
    [
        "forward . 192.0.2.53 192.0.2.54",
        "forward eu.db.corp.test 192.0.2.53\n    forward . 192.0.2.54",
        "forward . tls://192.0.2.53 {\n      tls_servername resolver.example.test\n    }",
        "rewrite name old.db.corp.test new.corp.test",
        'template IN A kid.db.corp.test {\nmatch kid\nanswer "kid.db.corp.test. 60 IN A 192.0.2.9"\n  fallthrough\n}',
    ],
)
def test_a_block_of_our_own_answers_the_names_children_as_before(rules):
    text = OLD_K3S.replace("forward . /etc/resolv.conf", rules)
    added = DnsConfig(text).with_records(DB)
    (ours,), (theirs,) = (parse_corefile(file).blocks for file in (added.custom["evenkeel.server"], text))
    assert (added.corefile, added.records, ours.keys) == (text, DB, ("db.corp.test:53",))
    repeated, original = ours.directives[2:], theirs.directives[1:]
    assert [(rule.words, rule.options) for rule in repeated] == [(rule.words, rule.options) for rule in original]


@pytest.mark.parametrize("line", ["file /zones/corp corp.test", "import custom/*.include"])
def test_a_block_that_cannot_be_repeated_takes_the_record_itself(line):
    text = OLD_K3S.replace("forward . /etc/resolv.conf", line)
    added = DnsConfig(text).with_records(DB)
    assert (added.custom, added.records) == ({}, DB)
    assert refusal_code(DnsConfig(text, rewritten=True).with_records, DB) == "zone_taken"


def test_a_zone_that_has_a_block_does_not_get_a_second():
    added = DnsConfig(K3S + "db.corp.test:53 {\n  forward . 192.0.2.53\n}\n").with_records(DB)
    assert (added.custom, added.records) == ({}, DB)


def test_our_own_key_is_read_without_its_markers():
    assert DnsConfig(K3S, {"evenkeel.override": RULES.partition("# END")[0]}).records == DB


@pytest.mark.parametrize(
    "text", [K3S, OLD_K3S, K3S.replace(".:53 {\n", f".:53 {{\n{RULES}")], ids=["new", "old", "inline"]
)
def test_a_corefile_that_k3s_rewrites_is_neither_changed_nor_relied_on(text):
    before = DnsConfig(text, rewritten=True)
    added = before.with_records(DB)
    assert (before.records, added.records, added.corefile, added.rewritten) == ({}, DB, text, True)
    assert added.with_records({}) == before


@pytest.mark.parametrize(
    ("text", "code"),
    [(KUBEADM, "k3s_too_old"), (K3S + "db.corp.test {\n  whoami\n}\n", "zone_taken")],
    ids=["no import", "own block"],
)
def test_a_name_that_k3s_would_lose_is_refused(text, code):
    config = DnsConfig(text, rewritten=True)
    assert config.with_records({}) == config
    assert refusal_code(config.with_records, DB) == code


def test_a_snippet_that_imports_itself_ends():
    assert parse_corefile("(a) {\n  import a\n  reload\n}\n. {\n  import a\n}\n").serving("x").has("reload")


def test_a_broken_custom_key_is_named_and_only_when_it_matters():
    custom = {"theirs.server": "corp.test {\n"}
    DnsConfig(KUBEADM, custom).check_names(DB)
    DnsConfig(K3S, custom).check_names([])
    with pytest.raises(RefusalError, match=r"theirs\.server of coredns-custom"):
        DnsConfig(K3S, custom).check_names(DB)


@pytest.mark.parametrize("zone", ["corp.test:53", "db.corp.test", "\ufeffdb.corp.test"])
@pytest.mark.parametrize("text", [K3S, OLD_K3S], ids=["override", "server"])
def test_a_name_that_somebody_elses_custom_block_serves_is_refused(zone, text):
    config = DnsConfig(text, {"theirs.server": f"{zone} {{\n  forward . 192.0.2.53\n}}\n"})
    config.check_names(["db.other.test"])
    assert refusal_code(config.check_names, DB) == "zone_taken"


@pytest.mark.parametrize(
    "text",
    [
        KUBEADM.replace("cluster.local", "K8s.Corp.Test."),
        "k8s.corp.test {\n  kubernetes\n}\n",
        "(k8s) {\n  kubernetes\n}\nk8s.corp.test {\n  import k8s\n}\n",
    ],
    ids=["argument", "zone", "snippet"],
)
def test_the_live_cluster_domain_is_protected(text):
    config = DnsConfig(text)
    config.check_names(["db.corp.test", "web.default.svc.cluster.local", "registry.k8s.corp.test"])
    for name in ("web.default.svc.k8s.corp.test", "1-2-3-4.default.pod.k8s.corp.test", "k8s.corp.test"):
        assert refusal_code(config.check_names, [name]) == "shadows_cluster"


@pytest.mark.parametrize(
    "text",
    [
        "",
        KUBEADM[:-2],
        KUBEADM + "}\n",
        ".:53 { errors }\n",
        "other.test {\n}\n",
        KUBEADM.replace("errors", "# BEGIN evenkeel.kube hosts"),
        KUBEADM.replace("errors", "# END evenkeel.kube hosts"),
        f"corp.test {{\n# BEGIN evenkeel.kube hosts\n  log\n}}\n.:53 {{\n{RULES}}}\n",
        ".:53 {\n" + RULES.replace("# END", "log\n# END") + "}\n",
    ],
)
def test_a_corefile_that_cannot_be_edited_safely_is_refused(text):
    assert refusal_code(DnsConfig(text).with_records, DB) == "bad_corefile"


@given(
    st.dictionaries(
        st.from_regex(r"[a-z_][a-z0-9]{0,5}(\.[a-z]{1,4}){0,2}", fullmatch=True),
        st.lists(st.ip_addresses().map(str), min_size=1, max_size=3),
        max_size=4,
    ),
    st.sampled_from([KUBEADM, OLD_K3S, K3S]),
)
def test_what_is_written_is_read_back(hosts, text):
    records = parse_hosts(hosts, need_addresses=True)
    assert DnsConfig(text).with_records(records).records == records


def test_names_in_any_case_and_with_a_trailing_dot():
    typed = {" DB.Corp.Test. ": ["2001:DB8:0::1", "192.0.2.1 ", "192.0.2.1"], "_x.test": "192.0.2.2"}
    expected = {"db.corp.test": ("192.0.2.1", "2001:db8::1"), "_x.test": ("192.0.2.2",)}
    assert parse_hosts(typed, need_addresses=True) == expected
    assert parse_hosts({"DB.test": None}, need_addresses=False) == {"db.test": ()}


@pytest.mark.parametrize(
    ("hosts", "reason"),
    [
        ({"192.0.2.1": "db.test"}, "not a host name"),
        ({"*.test": "192.0.2.1"}, "not a host name"),
        ({"a.test {\n}": "192.0.2.1"}, "not a host name"),
        ({"a.test": []}, "has no address"),
        ({"a.test": None}, "has no address"),
        ({"a.test": '192.0.2.1"'}, "not an IP address"),
        ({"a.test": "192.0.2.1", "A.test.": "192.0.2.2"}, "given twice"),
    ],
)
def test_bad_hosts(hosts, reason):
    with pytest.raises(KubeError, match=reason):
        parse_hosts(hosts, need_addresses=True)


@pytest.mark.parametrize(
    ("present", "exclusive", "expected"),
    [
        (True, False, {"host": "1", "other": "2", "db": "4"}),
        (True, True, {"host": "1", "db": "4"}),
        (False, True, {"host": "1", "other": "2"}),
    ],
)
def test_exclusive_spares_the_hosts_own_name(present, exclusive, expected):
    current = {"host": "1", "other": "2", "db": "3"}
    assert desired_records(current, {"db": "4"}, present=present, exclusive=exclusive, keep=["host"]) == expected
