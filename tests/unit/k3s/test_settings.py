"""k3s_config, from what a user types to what each node is given; and k3d's command lines."""

from __future__ import annotations

import json
from dataclasses import replace

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.node import node_settings
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s.settings import from_command, parse
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from support.fake_engine import serving
from support.modules import codes, fail, succeed
from support.observations import A0, K3S, K3S_LB, S0, new_record

SECRET = "s3cr3t-value"  # noqa: S105 - made up
IMAGES = {f"GET /images/{name}/json": {"Config": {"Entrypoint": ["/bin/k3s"]}} for name in ("n", "b")}
DEMO = {"name": "demo", "distribution": "k3s", "image": "n", "balancer_image": "b"}


def typed(text):
    return parse(yaml.safe_load(text))


def given(name, text="{}", version="v1.31.4+k3s1", record=None, **engine):
    record = replace(record or new_record(1, 1, K3S), settings=typed(text))
    node = record.node(name)
    return node_settings(record.settings_of(node.role), record, node, EngineFacts(**engine), version)


def test_a_section_adds_to_lists_and_replaces_other_values():
    config = """
      agents: {kubelet-arg: [c=3], v: 4}
      servers: {disable: traefik}
      all: {kubelet-arg: [b=2, a=1], v: 2}
      kubelet-arg: a=1
    """
    assert typed(config) == {
        "control_plane": {"kubelet-arg": ["a=1", "b=2"], "v": "2", "disable": ["traefik"]},
        "worker": {"kubelet-arg": ["a=1", "b=2", "c=3"], "v": "4"},
    }


def test_empty_sections_set_nothing():
    assert typed("{all: , servers: {}, agents: }") == {}


@pytest.mark.parametrize(
    "key", ["disable", "tls-san", "flannel-backend", "kube-apiserver-arg", "etcd-s3", "token", "write-kubeconfig-mode"]
)
def test_a_setting_of_servers_never_reaches_an_agent(key):
    assert list(parse({key: "x"})) == list(parse({"all": {key: "x"}})) == ["control_plane"]
    with pytest.raises(KubeError, match=f"agents cannot set {key}, which is a setting of servers"):
        parse({"agents": {key: "x"}})


@pytest.mark.parametrize("key", ["kube-proxy-arg", "flannel-iface", "disable-default-registry-endpoint"])
def test_a_setting_of_agents_that_looks_like_one_of_servers(key):
    assert key in parse({key: "x"})["worker"]
    assert key in parse({"agents": {key: "x"}})["worker"]


def test_an_unknown_setting_reaches_agents_only_from_their_own_section():
    assert parse({"new-flag": 1}) == {"control_plane": {"new-flag": "1"}}
    assert parse({"agents": {"new-flag": 1}}) == {"worker": {"new-flag": "1"}}


@pytest.mark.parametrize(
    "key",
    [
        "cluster-init",
        "cluster-reset-restore-path",
        "server",
        "node-ip",
        "https-listen-port",
        "data-dir",
        "disable-etcd",
    ],
)
def test_a_setting_that_the_module_owns_is_refused_however_it_is_spelled(key):
    for config in ({key: "x"}, {"servers": {f"--{key}": "x"}}, {"agents": {key.upper().replace("-", "_"): "x"}}):
        with pytest.raises(KubeError, match=f"cannot set {key}: "):
            parse(config)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("debug: yes", {"debug": "true"}),
        ("secrets_encryption: false", {"secrets-encryption": "false"}),
        ("--etcd-snapshot-retention: 10", {"etcd-snapshot-retention": "10"}),
        ("write-kubeconfig-mode: '0644'", {"write-kubeconfig-mode": "0644"}),
        ("disable: traefik, servicelb", {"disable": ["traefik", "servicelb"]}),
        ("tls-san+: api.test", {"tls-san": ["api.test"]}),
        ("kubelet-arg: eviction-hard=a<1%,b<2%", {"kubelet-arg": ["eviction-hard=a<1%,b<2%"]}),
        ("cluster-cidr: [10.50.0.0/16]", {"cluster-cidr": "10.50.0.0/16"}),
    ],
)
def test_values_as_users_type_them(text, expected):
    assert typed(text)["control_plane"] == expected


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("servers: [disable]", "k3s_config.servers must be a mapping"),
        ("agent: {debug: true}", "the sections are all, servers, agents"),
        ("debug:", "debug needs a value"),
        ("kubelet-arg: [{max-pods: 50}]", "kubelet-arg needs a value or a list of values"),
        ("v: 1.30", "put it in quotes"),
        ("service-cidr: 10.43.0.1", "service-cidr must be an IPv4 range"),
        ("--disable=traefik:", "'--disable' is not valid"),
    ],
)
def test_a_mistake_is_named(text, said):
    with pytest.raises(KubeError, match=said):
        typed(text)


def test_an_agent_is_given_only_its_address():
    assert given(A0, "disable: traefik") == {"node-ip": "172.30.0.11"}


def test_a_server_is_certified_for_every_way_to_it():
    names = given(S0, "tls-san: b.test", record=new_record(1, 0, K3S, tls_sans=("a.test",)), host="far.test")["tls-san"]
    assert set(names) == {"localhost", "127.0.0.1", "far.test", K3S_LB, "172.30.0.2", "a.test", "b.test"}


@pytest.mark.parametrize("name", [S0, A0])
@pytest.mark.parametrize(
    ("theirs", "expected"),
    [
        ("[]", ["feature-gates=KubeletInUserNamespace=true"]),
        (
            "['--feature-gates=A=true, B=false', v=2]",
            ["v=2", "feature-gates=KubeletInUserNamespace=true,A=true,B=false"],
        ),
        ("[feature-gates=KubeletInUserNamespace=false]", ["feature-gates=KubeletInUserNamespace=false"]),
    ],
)
def test_feature_gates_merge_with_ours_when_rootless(name, theirs, expected):
    assert given(name, f"kubelet-arg: {theirs}", rootless=True)["kubelet-arg"] == expected


@pytest.mark.parametrize(
    ("cgroups", "version", "expected"),
    [(1, "v1.35.0+k3s1", ["fail-cgroupv1=false"]), (1, "v1.34.9+k3s1", None), (2, "v1.35.0+k3s1", None)],
)
def test_a_kubelet_that_would_refuse_cgroup_v1(cgroups, version, expected):
    assert given(A0, version=version, cgroup_version=cgroups).get("kubelet-arg") == expected


def test_a_node_registers_with_its_taints():
    record = new_record(1, 1, K3S).with_node(
        A0, labels_and_taints=LabelsAndTaints(taints={"gpu:NoSchedule": "yes", "spot:NoExecute": ""})
    )
    assert given(A0, record=record)["node-taint"] == ["gpu=yes:NoSchedule", "spot:NoExecute"]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("agent", {}),
        (
            f"server --cluster-init --tls-san 127.0.0.1 --tls-san {K3S_LB}",
            {"cluster-init": "true", "tls-san": ["127.0.0.1", K3S_LB]},
        ),
        ("server --disable=traefik,servicelb --disable coredns", {"disable": ["traefik", "servicelb", "coredns"]}),
        (
            "agent --kubelet-arg=--max-pods=50 -v 2 --debug",
            {"kubelet-arg": ["--max-pods=50"], "v": "2", "debug": "true"},
        ),
        ("server --debug=false --cluster-domain a --cluster-domain=b", {"debug": "false", "cluster-domain": "b"}),
    ],
)
def test_the_command_lines_of_k3d(command, expected):
    assert from_command(command.split()) == expected


def test_a_plan_shows_the_names_of_settings_and_blanks_nothing_else():
    with serving(IMAGES) as engine:
        config = {"token": SECRET, "v": 1, "cluster-domain": "demo"}
        result = succeed("cluster", check=True, docker_host=engine.url, k3s_config=config, **DEMO)
    assert SECRET not in json.dumps(result)
    after = result["diff"]["after"]
    assert after["settings"] == {"control_plane": ["cluster-domain", "token", "v"], "worker": ["v"]}
    assert after["api"].startswith("127.0.0.1:")
    assert list(after["nodes"]) == [S0]


def test_a_failure_that_quotes_secret_settings():
    config = {"token": f"{SECRET}-1", "servers": {"etcd-s3-secret-key": f"{SECRET}-2"}, "cluster-domain": "plain.test"}
    with serving({"POST /images/create": (500, {"message": f"bad {SECRET}-1 {SECRET}-2 plain.test"})}) as engine:
        result = fail("cluster", docker_host=engine.url, k3s_config=config, **DEMO)
    assert "bad ******** ******** plain.test" in result["msg"]
    assert SECRET not in json.dumps(result)


@pytest.mark.parametrize(
    "arguments",
    [
        {"k3s_config": {f"--token={SECRET}": None}},
        {"k3s_config": {"token": {"value": SECRET}}},
        {"k3s_config": {"agents": {"token": SECRET}}},
        {"k3s_config": {"token": SECRET}, "state": "sideways"},
    ],
    ids=["in the name", "in a mapping", "in the wrong section", "beside another mistake"],
)
def test_a_mistake_in_the_options_does_not_show_a_secret(arguments):
    result = fail("cluster", **DEMO, **arguments)
    assert "no_engine" not in codes(result)
    assert SECRET not in json.dumps(result)


def test_k3s_config_is_not_ignored_on_kind():
    with serving() as engine:
        result = fail("cluster", name="demo", docker_host=engine.url, k3s_config={"disable": "traefik"})
    assert "Set distribution: k3s" in result["msg"]


def test_an_unquoted_file_mode_is_not_passed_on_in_decimal():
    with pytest.raises(KubeError, match="quotes"):
        parse(yaml.safe_load("write-kubeconfig-mode: 0644"))


def test_a_missing_space_after_the_colon_does_not_show_the_token():
    result = fail("cluster", name="demo", distribution="k3s", k3s_config=yaml.safe_load("{token:s3cr3t-value}"))
    assert "s3cr3t-value" not in json.dumps(result)
