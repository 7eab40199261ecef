"""Inventories written for k3s-ansible: a new cluster gets what they ask for, and an old one stays as it is."""

from __future__ import annotations

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import (
    BINARY,
    ENVIRONMENT_FILE,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.system_facts import UFW, Firewall
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import paths
from support.inventories import Inventory, address_of, variables_of
from support.k3s_hosts import HEAD, LAYOUT, UNIT, adopting, written

SECRET = "hunter22"  # noqa: S105
SERVERS = {"s1": address_of("s1"), "s2": ""}
CONFIG_MAP = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n"
REGISTRIES = "mirrors:\n  '*':\n  docker.io:\n    endpoint: [https://mirror.test]\n"


def theirs(host="s1", interfaces=(), **variables):
    """The option that the role passes on."""
    return {"k3s_ansible": {"variables": variables, "host": host, "servers": SERVERS, "interfaces": dict(interfaces)}}


def asking(inventory, **variables):
    for name in inventory.hosts:
        inventory.ask(name, **theirs(name, **variables))
    return inventory


def new_cluster(hosts="s1 w1", **variables):
    return asking(Inventory(new=hosts), **variables).steps("install")


def test_a_new_cluster_gets_the_token_the_endpoint_and_each_roles_settings():
    installs = new_cluster(
        token=SECRET,
        api_endpoint="API.example.com",
        extra_server_args="server --secrets-encryption --disable traefik \\\n --kubelet-arg --v=2 --cluster-init",
        server_config_yaml="\ufeffdisable: [servicelb]\r\nwrite-kubeconfig-mode: 0644\r\nembedded-registry: yes\r\n",
        extra_agent_args="--node-label 'tier=web' --snapshotter=native",
        agent_config_yaml={"snapshotter": "stargz", "kubelet-arg": ["max-pods=50"], "debug": True},
    )
    assert installs["s1"].args.settings["token"] == SECRET
    assert written(installs["s1"], LAYOUT.settings) == {
        "node-ip": address_of("s1"),
        "tls-san+": ["api.example.com"],
        "secrets-encryption": "true",
        "embedded-registry": "true",
        "write-kubeconfig-mode": "0644",
        "disable+": ["servicelb", "traefik"],
        "kubelet-arg+": ["--v=2"],
    }
    assert written(installs["w1"], LAYOUT.settings) == {
        "node-ip": address_of("w1"),
        "snapshotter": "native",
        "debug": "true",
        "kubelet-arg+": ["max-pods=50"],
        "node-label+": ["tier=web"],
    }


@pytest.mark.parametrize(
    ("variables", "endpoint", "listening"),
    [
        ({"api_endpoint": "s2"}, "s2", None),
        ({"api_endpoint": address_of("s1"), "api_port": "7443"}, f"{address_of('s1')}:7443", "7443"),
        ({"api_endpoint": "s1", "extra_server_args": "--https-listen-port 7443"}, "s1", "7443"),
        ({"api_endpoint": "balancer.test", "api_port": 443}, "balancer.test:443", None),
        ({"api_endpoint": "balancer.test", "extra_server_args": "--https-listen-port 7"}, "balancer.test:6443", "7"),
    ],
)
def test_api_port_is_the_servers_own_unless_the_endpoint_is_a_balancer(variables, endpoint, listening):
    settings = variables_of(**theirs(**variables)).spec.settings
    assert (settings["api_endpoint"], settings.get("config", {}).get("https-listen-port")) == (endpoint, listening)


@pytest.mark.parametrize("args", ["--node-ip 192.0.2.7", "-i=192.0.2.7 --flannel-iface eth0", "--flannel-iface eth1"])
def test_the_nodes_address_is_the_one_that_k3s_would_take(args):
    interfaces = {"eth0": {"address": "10.0.2.15"}, "eth1": {"address": "192.0.2.7"}}
    assert variables_of(**theirs(interfaces=interfaces, extra_server_args=args)).spec.address == "192.0.2.7"


def test_files_environment_and_the_data_folder_reach_the_host(tmp_path):
    (tmp_path / "more").mkdir()
    for name, text in {"a.yml": CONFIG_MAP, "more/b.yaml": CONFIG_MAP, "more/README": "", "x.yaml.skip": "\n"}.items():
        (tmp_path / name).write_text("\ufeff" + text.replace("\n", "\r\n"))
    settings = new_cluster(
        extra_manifests=[f"{tmp_path}/{name}" for name in ("a.yml", "more", "more/", "x.yaml.skip")],
        registries_config_yaml=REGISTRIES,
        k3s_server_location="/srv/k3s/",
        extra_service_envs=['GOGC="50"'],
        extra_install_envs={"CONTAINERD_NOTE": "a b", "INSTALL_K3S_SKIP_START": "true"},
    )["s1"].args.settings
    folder = "/srv/k3s/server/manifests/"
    assert {path.removeprefix(folder): text for path, text in settings["quiet_files"].items() if folder in path} == {
        **dict.fromkeys(("a.yml", "b.yaml", "more/b.yaml"), CONFIG_MAP),
        "x.yaml.skip": "\n",
    }
    assert settings["files"][paths.REGISTRIES] == REGISTRIES
    assert settings["files"][ENVIRONMENT_FILE] == "CONTAINERD_NOTE='a b'\nGOGC=\"50\"\n"


def test_a_manifest_that_is_taken_out_loses_its_file(tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIG_MAP)
    inventory = Inventory("s1", **theirs(extra_manifests=[f"{tmp_path}/a.yaml"]))
    assert inventory.outline() == []
    configure = asking(inventory, extra_manifests=[]).steps("configure")["s1"]
    assert configure.args.settings["quiet_files"][f"{LAYOUT.manifests}/a.yaml"] == ""
    assert configure.why == ("a.yaml goes, and its objects stay",)


def test_a_lost_record_changes_no_proxy_in_the_environment():
    inventory = Inventory("s1", **theirs(extra_service_envs=["HTTPS_PROXY=http://proxy.test", "GOGC=50"]))
    assert inventory.with_facts("s1", record=None).outline() == ["configure s1"]


def test_the_air_gap_the_firewall_and_the_selinux_policy_follow_their_variables(tmp_path):
    (tmp_path / "k3s").write_text("binary")
    inventory = Inventory(new="s1").change("s1", "system", firewall=Firewall(UFW), selinux_enforcing=True)
    assert (inventory.only("prepare"), inventory.steps("install")["s1"].args.package["selinux"]) == (["s1"], True)
    envs = {"INSTALL_K3S_SKIP_SELINUX_RPM": True}
    asking(inventory, airgap_dir=str(tmp_path), manage_firewall="False", extra_install_envs=envs)
    package = inventory.steps("install")["s1"].args.package
    assert (inventory.only("prepare"), package["selinux"], list(package["files"])) == ([], False, ["k3s"])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, ("", "", False)),
        ({"cluster_context": "home"}, ("", "home", True)),
        ({"kubeconfig": "~/.kube/config.new"}, ("", "k3s-ansible", True)),
        ({"kubeconfig": "/srv/kc.yaml"}, ("/srv/kc.yaml", "default", False)),
    ],
)
def test_the_kubeconfig_goes_where_k3s_ansible_puts_it(variables, expected):
    choices = variables_of(**theirs(**variables)).options
    assert (choices.kubeconfig, choices.context, choices.merge_kubeconfig) == expected


@pytest.mark.parametrize(
    ("variables", "ours", "expected"),
    [
        ({"kubeconfig": "/srv/kc.yaml"}, {"kubeconfig": "/srv/kc.yaml"}, ("/srv/kc.yaml", "", False)),
        ({"kubeconfig": "~/.kube/config.new"}, {"kubeconfig": "/srv/kc.yaml"}, ("/srv/kc.yaml", "", False)),
        ({"kubeconfig": "~/.kube/config.new"}, {"merge_kubeconfig": True}, ("", "", True)),
        ({"kubeconfig": "/a", "cluster_context": "home"}, {"kubeconfig": "/a"}, ("/a", "home", False)),
    ],
)
def test_our_own_variables_keep_the_clusters_name_as_the_context(variables, ours, expected):
    choices = variables_of(**theirs(**variables), **ours).options
    assert (choices.kubeconfig, choices.context, choices.merge_kubeconfig) == expected


def test_ours_and_theirs_that_agree_add_up():
    found = variables_of(
        {"address": "192.0.2.7"},
        token=f"K10ab::server:{SECRET}",
        api_endpoint="https://api.test:6443",
        config={"disable": ["traefik"], "secrets-encryption": True},
        registries=yaml.safe_load(REGISTRIES.replace("  '*':\n", "")),
        **theirs(
            token=SECRET,
            api_endpoint="api.test",
            extra_server_args="--disable=servicelb --secrets-encryption --node-ip 192.0.2.7",
            registries_config_yaml=REGISTRIES.replace("  '*':\n", ""),
        ),
    )
    assert found.spec.settings["config"] == {"disable": ["servicelb", "traefik"], "secrets-encryption": "true"}


@pytest.mark.parametrize(
    ("ours", "variables", "said"),
    [
        ({"token": "other"}, {"token": SECRET}, "k3s_token and token disagree"),
        ({"config": {"token": "other"}}, {"extra_server_args": f"-t {SECRET}"}, "the token in extra_server_args"),
        ({"api_endpoint": "a.test"}, {"api_endpoint": "b.test"}, "k3s_api_endpoint and api_endpoint disagree"),
        ({"api_endpoint": "a.test"}, {"api_endpoint": "a.test", "api_port": 443}, "api_endpoint with api_port"),
        ({"config": {"agent-token": "a"}}, {"server_config_yaml": f"agent-token: {SECRET}"}, "on agent-token"),
        ({"config": {"kubelet-arg": "v=1"}}, {"extra_server_args": "--kubelet-arg=--v=2"}, "on kubelet-arg v"),
        ({"host": {"address": "192.0.2.1"}}, {"extra_server_args": "-i 192.0.2.2"}, "evenkeel_node_ip and node-ip"),
        ({"host": {"proxy": "http://a.test"}}, {"extra_service_envs": ["http_proxy=http://b.test"]}, "evenkeel_proxy"),
        ({"registries": {}}, {"registries_config_yaml": REGISTRIES}, "k3s_registries and registries_config_yaml"),
        ({"airgap_dir": "/a"}, {"airgap_dir": "/b"}, "k3s_airgap_dir and airgap_dir"),
        ({"kubeconfig": "/a"}, {"kubeconfig": "/b"}, "k3s_kubeconfig and kubeconfig"),
        ({}, {"server_group": "masters"}, "must agree with evenkeel_control_plane_group"),
        ({"user_kubectl": False}, {"user_kubectl": "yes"}, "k3s_user_kubectl and user_kubectl disagree"),
        ({"env": {"A": SECRET}}, {"extra_service_envs": ["A=1"]}, "k3s_env and A in extra_service_envs disagree"),
        ({}, {"extra_server_args": f"--datastore-endpoint db:{SECRET}"}, "extra_server_args's datastore-endpoint"),
        ({}, {"systemd_dir": "/usr/lib/systemd/system"}, "systemd_dir is not supported"),
        ({}, {"manage_firewall": "maybe"}, "manage_firewall must be true or false"),
        ({}, {"api_port": "https"}, "api_port 'https' is not a number"),
        ({}, {"k3s_server_location": "data"}, "k3s_server_location must be an absolute path"),
        ({}, {"extra_server_args": f"--agent-token '{SECRET}"}, "extra_server_args has a quote"),
        ({}, {"extra_server_args": f"--agent-token a {SECRET}"}, "neither a flag nor its value"),
        ({}, {"extra_server_args": ["--debug"]}, "extra_server_args must be one text"),
        ({}, {"extra_server_args": "--flannel-backend vxlam"}, "extra_server_args's flannel-backend must be one of"),
        ({}, {"server_config_yaml": f'token: "{SECRET}\n'}, "server_config_yaml is not valid YAML"),
        ({}, {"server_config_yaml": "node-label:\n- a: b\n"}, "In server_config_yaml, node-label needs a value"),
        ({"host": {"role": "worker"}}, {"extra_agent_args": "--disable traefik"}, "extra_agent_args cannot set"),
        ({}, {"registries_config_yaml": "docker.io: {}"}, "registries_config_yaml must be a mapping"),
        ({}, {"extra_service_envs": [f"A={SECRET}\nB=1"]}, "Entry 1 of extra_service_envs"),
        ({}, {"extra_service_envs": [f"A='{SECRET}"]}, "A in extra_service_envs has an open quote"),
        ({}, {"extra_manifests": ["/no/such.yaml"]}, "/no/such.yaml in extra_manifests cannot be read"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_name(ours, variables, said):
    error = variables_of(**ours, **theirs(**variables)).error
    assert said in error
    assert SECRET not in error


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("my_app.yaml", CONFIG_MAP.encode(), "k3s would not apply"),
        ("traefik.yaml", CONFIG_MAP.encode(), "uses for its own files"),
        ("a.yaml", f"{CONFIG_MAP}---\n[\n".encode(), "not valid YAML at line 6"),
        ("a.yaml", CONFIG_MAP.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_manifest_that_k3s_would_pass_over_is_refused(tmp_path, name, content, said):
    (tmp_path / name).write_bytes(content)
    assert said in variables_of(**theirs(extra_manifests=[str(tmp_path / name)])).error


UNSUPPORTED = [
    ({"extra_install_envs": {"INSTALL_K3S_SYMLINK": "skip"}}, "", "", "INSTALL_K3S_SYMLINK in extra_install_envs"),
    ({"extra_service_envs": ["K3S_NODE_NAME=s1"]}, "", "K3S_NODE_NAME=s1", "K3S_NODE_NAME in extra_service_envs"),
    ({"extra_server_args": "--supervisor-port 9345"}, "--supervisor-port 9345", "", "cannot set supervisor-port"),
    (
        {"server_config_yaml": "cluster-cidr: 2001:db8::/56,10.42.0.0/16"},
        "--cluster-cidr 2001:db8::/56,10.42.0.0/16",
        "",
        "server_config_yaml cannot set cluster-cidr",
    ),
]


@pytest.mark.parametrize(("variables", "flags", "env", "said"), UNSUPPORTED)
def test_what_only_k3s_ansible_can_set_up_passes_only_where_it_has(staged, variables, flags, env, said):
    for inventory in (Inventory(new="s1"), Inventory("s1")):
        assert said in asking(inventory, **variables).refusal()["bad_variable"]
    unit = f"{HEAD}ExecStart={BINARY} server --node-name s1"
    if flags or env:
        assert said in asking(adopting(staged, {UNIT: f"{unit}\n"}), **variables).refusal()["bad_variable"]
    adopted = adopting(staged, {UNIT: f"{unit} {flags}\n", f"{UNIT}.env": env})
    assert asking(adopted, **variables).outline() == ["configure s1"]


@pytest.mark.parametrize(("endpoint", "listed"), [("API.test", "API.test"), ("s1", "a.test"), ("s2", "a.test")])
def test_a_cluster_that_k3s_ansible_made_is_taken_over_without_a_restart(staged, tmp_path, endpoint, listed):
    (tmp_path / "a.yaml").write_text(CONFIG_MAP)
    staged.host.path("/srv/k3s").mkdir(parents=True)
    staged.link(paths.DEFAULT_DATA, "../../../srv/k3s")
    flags = "\t'--secrets-encryption' \\\n\t'--disable' \\\n\t'traefik' \\\n\t'--node-label=a=b' \\\n\n"
    inventory = adopting(
        staged,
        {
            UNIT: f"{HEAD}ExecStart={BINARY} \\\n    server \\\n{flags}",
            f"{UNIT}.env": "HTTPS_PROXY='http://proxy.test'\nGOGC=50\n",
            paths.CONFIG: f"cluster-init: true\nnode-name: s1\nselinux: false\ntls-san: {listed}\ntoken: their-token\n",
            paths.REGISTRIES: REGISTRIES,
            f"{LAYOUT.manifests}/a.yaml": CONFIG_MAP,
        },
    )
    variables = {
        "token": "their-token",
        "api_endpoint": endpoint,
        "extra_server_args": "--secrets-encryption --disable traefik --node-label=a=b",
        "server_config_yaml": "node-name: s1\nselinux: no\n",
        "registries_config_yaml": REGISTRIES,
        "extra_manifests": [str(tmp_path / "a.yaml")],
        "extra_service_envs": ["GOGC=50"],
        "extra_install_envs": {"HTTPS_PROXY": "http://proxy.test"},
        "k3s_server_location": "/srv/k3s",
    }
    assert asking(inventory, **variables).outline() == ["configure s1"]
    settings = inventory.steps("configure")["s1"].args.settings
    assert [path for path in settings["quiet_files"] if "manifests" in path] == [f"{LAYOUT.manifests}/a.yaml"]

    changed = {**variables, "extra_service_envs": ["GOGC=80"], "server_config_yaml": "kubelet-arg: [v=2]"}
    assert asking(inventory, **changed).steps("restart")["s1"].why == ("kubelet-arg", "environment")
    assert asking(inventory, **{**variables, "token": SECRET}).steps("rotate_token")["s1"].args.token == SECRET


def test_secrets_are_in_no_step_and_are_masked_in_failures():
    secrets = {name: f"{name}-{SECRET}" for name in ("token", "flag", "env")}
    plan = asking(
        Inventory("s1"),
        token=secrets["token"],
        extra_server_args=f"--etcd-s3-secret-key {secrets['flag']}",
        extra_service_envs=[f"AWS_SECRET_ACCESS_KEY={secrets['env']}"],
    ).plan()
    assert SECRET not in f"{plan} {[step.label for step in plan.steps]}"
    assert set(secrets.values()) <= set(plan.steps[0].args.settings["secrets"])
