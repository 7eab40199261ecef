"""The option registries: what it takes, the files that nodes get, and the plans."""

from __future__ import annotations

import json
from dataclasses import replace

import pytest
import tomllib

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.registries import files_for
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.registries import (
    HOSTS,
    with_sources,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import registries
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import (
    Container,
    Power,
    Registries,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import Port
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import Task, parse_record
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host.settings import (
    CONTAINERD_TEMPLATE,
    Settings,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.layout import ARGS
from ansible_collections.evenkeel.kube.plugins.module_utils._registries import containerd_files, mirrors
from support.microk8s_hosts import SnapHost
from support.microk8s_inventories import completed
from support.observations import A0, CAPABILITIES, CP1, K3S, LB, NOTHING, S0, W1, cluster, down, healthy, refused, waves

SECRET = 'pa${SNAP} "wörd"\\'  # noqa: S105
CA = "-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n"
LOGIN = {"auth": {"username": "ci", "password": SECRET}}
PRIVATE = {"configs": {"r.test:5000": {**LOGIN, "tls": {"ca": CA}}}}
LOCAL = parse_registries({"local": True})
REGISTRY = "demo-registry"
CRI = 'plugins."io.containerd.grpc.v1.cri"'


def having(given, capabilities=CAPABILITIES):
    """A cluster that has all that it was given."""
    observed = healthy(1, 1, capabilities, registries=parse_registries(given))
    record, containers = replace(observed.record, unfinished=()), dict(observed.containers)
    local, builds = registries.local_of(record), {}
    if local:
        env = registries.proxy_environment(local)
        containers[REGISTRY] = Container(REGISTRY, Power.STARTED, addresses={record.network: local["ip"]}, env=env)
        builds[REGISTRY] = registries.build_of(local)
    on_nodes = {node.name: mirrors.fingerprint(registries.sources(record)) for node in record.nodes}
    record = parse_record(record.to_json())
    return replace(observed, record=record, containers=containers, registries=Registries(builds, on_nodes))


def beside(observed, name, *ports):
    around = replace(observed.surroundings, container_names=frozenset({name}), ports=tuple((p, name) for p in ports))
    return replace(observed, surroundings=around)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"docker.io": {}}, "no key docker.io"),
        ({"mirrors": ["docker.io"]}, "mirrors must be a mapping"),
        ({"mirrors": {"https://r.test": {}}}, "Leave out any scheme"),
        ({"mirrors": {"../../etc": {}}}, "not HOST"),
        ({"mirrors": {"r.test": {}, "R.test": {}}}, "twice"),
        ({"mirrors": {"r.test": {"endpoints": []}}}, "no key endpoints"),
        ({"mirrors": {"r.test": {"endpoint": ["ftp://m.test"]}}}, "not a URL"),
        ({"mirrors": {"r.test": {"endpoint": [f"https://ci:{SECRET}@m.test"]}}}, "holds credentials"),
        ({"configs": {"r.test:70000": {}}}, "from 1 to 65535"),
        ({"configs": {"*": LOGIN}}, "for one registry"),
        ({"configs": {"r.test": {"auth": {"password": SECRET}}}}, "both username and password"),
        ({"configs": {"r.test": {"auth": {"auth": SECRET}}}}, "base64"),
        ({"configs": {"r.test": {"tls": {"ca": "/home/me/ca.pem"}}}}, "lookup"),
        ({"configs": {"r.test": {"tls": {"ca_file": "~ci/ca.pem"}}}}, "home in full"),
        ({"configs": {"r.test": {"tls": {"cert": CA}}}}, "and its key"),
        ({"configs": {"r.test": {"tls": {"insecure_skip_verify": "maybe"}}}}, "true or false"),
        ({"local": 5001}, "local must be a mapping"),
        ({"local": {"port": 0}}, "from 1 to 65535"),
        ({"local": {"address": "localhost"}}, "not an IP address"),
        ({"local": {"proxy": {"password": SECRET}}}, "not a URL"),
        ({"use": ["a/b"]}, "not CONTAINER"),
    ],
)
def test_bad_input_is_named_and_no_secret_is(given, said):
    with pytest.raises(KubeError, match=said) as caught:
        parse_registries(given)
    assert "wörd" not in str(caught.value)


def test_what_people_type_gives_the_same_as_clean_data():
    ca = "\ufeffsubject=ca\r\n" + CA.replace("\n", "\r\n  ")
    login = {"username": "ci", "password": f"{SECRET}\n"}
    typed = {"configs": {" R.test:5000": {"auth": login, "tls": {"ca": ca, "insecure_skip_verify": "false"}}}}
    assert parse_registries({**typed, "local": "false", "mirrors": None, "use": []}) == parse_registries(PRIVATE)
    assert parse_registries({"mirrors": {"*": {"endpoint": "m.test/"}}}) == {
        "mirrors": {"*": {"endpoint": ["https://m.test"]}}
    }


def test_hosts_toml_keeps_the_order_and_gives_each_endpoint_its_certificates():
    urls = ["https://r.test:5000/v2/hub", "http://a.test"]
    files = containerd_files.hosts_files(parse_registries({**PRIVATE, "mirrors": {"*": {"endpoint": urls}}}))
    hosts = tomllib.loads(files["_default/hosts.toml"])["host"]
    assert list(hosts) == urls
    assert files[f"_default/{hosts[urls[0]]['ca']}"] == CA
    assert (hosts[urls[0]]["override_path"], hosts[urls[1]]) == (True, {"capabilities": ["pull", "resolve"]})
    assert files["docker.io/hosts.toml"] == files["_default/hosts.toml"]
    assert tomllib.loads(files["r.test:5000/hosts.toml"]) == {"ca": hosts[urls[0]]["ca"], "host": {}}


@pytest.mark.parametrize(
    ("config", "folder"),
    [
        (f"version = 2\n[{CRI}]\n  a = 1", HOSTS),
        (f"version = 2\n[{CRI}.registry]", HOSTS),
        (f'version = 2\n[{CRI}.registry]\n  config_path = ""\n[{CRI}.cni]\n', HOSTS),
        (f'version = 2\n[other]\nconfig_path = "/not"\n  [{CRI}.registry]\n  config_path = "/a:/b"\n', "/a"),
        ("version = 3\n[plugins.'io.containerd.cri.v1.images'.registry]\nconfig_path = '/a'\n", "/a"),
        (f'version = 2\n[{CRI}]\nregistry.config_path = "/a"\n', "/a"),
        (f'version = 2\n{CRI}.registry.config_path = ""\n', HOSTS),
        (f'version = 2\n[{CRI}]\nregistry = {{config_path = "/a"}}\n', "/a"),
        (f'version = 2\n[ {CRI} . "registry" ]\n"config_path" = "/a"\n', "/a"),
    ],
)
def test_containerd_gets_a_config_path_and_the_credentials_once(config, folder):
    sources = parse_registries({"configs": {"docker.io": LOGIN}})
    text, found = with_sources(config, sources, "n")
    (plugin,) = tomllib.loads(text)["plugins"].values()
    assert plugin["registry"]["config_path"].split(":")[0] == found == folder
    assert plugin["registry"]["configs"] == {"registry-1.docker.io": LOGIN}
    assert "${SNAP}" not in text
    assert with_sources(text, sources, "n") == (text, folder)
    assert "password" not in with_sources(text, {}, "n")[0]


@pytest.mark.parametrize(
    "config",
    [
        f'[{CRI}.registry.mirrors."docker.io"]\n',
        f'[{CRI}.registry.configs."r.test:5000".auth]\n',
        f'[{CRI}.registry]\nmirrors."docker.io".endpoint = ["https://m.test"]\n',
        f'[{CRI}.registry]\nconfig_path = "/a"\nconfigs."r.test:5000".auth.username = "me"\n',
        "plugins = 1\n",
        "[plugins\n",
    ],
)
def test_settings_that_containerd_would_reject_with_ours_are_refused(config):
    refused("registries_clash", with_sources, config, parse_registries(PRIVATE), "n")
    assert [problem.code for problem in with_template(config).spec_problems] == ["registries_clash"]


def with_template(template):
    return completed({"registries": PRIVATE}, files={CONTAINERD_TEMPLATE: template})[0]


def test_microk8s_follows_a_config_path_under_a_dotted_key(tmp_path):
    host, template = SnapHost(tmp_path), f'# Mine\n[{CRI}]\nregistry.config_path = "/mine"\n'
    host.write(CONTAINERD_TEMPLATE, template)
    Settings(host, Deadline(10)).apply(with_template(template).settings, control_plane=False)
    (plugin,) = tomllib.loads(host.read(CONTAINERD_TEMPLATE))["plugins"].values()
    assert plugin["registry"] == {"config_path": "/mine", "configs": {"r.test:5000": LOGIN}}
    assert host.read(CONTAINERD_TEMPLATE).startswith(template)
    assert host.has("/mine/r.test:5000/hosts.toml")


@pytest.mark.parametrize("folder", ["/mine", f"{ARGS}/certs.d"])
def test_microk8s_keeps_its_own_config_path_in_steps_that_have_only_the_record(tmp_path, folder):
    others = '# config_path = "${SNAP_DATA}/args/certs.d"\n[nri]\nplugin_config_path = "/nri"\n'
    host, template = SnapHost(tmp_path), f'{others}[{CRI}.registry]\nconfig_path = "{folder}:/more"\n'
    host.write(CONTAINERD_TEMPLATE, template)
    settings, planned = Settings(host, Deadline(10)), with_template(template).settings
    settings.apply(planned, control_plane=False)
    assert not settings.apply({"kept": planned["kept"]}, control_plane=False)
    assert host.has(f"{folder}/r.test:5000/hosts.toml")


@pytest.mark.parametrize(
    ("line", "words"), [('registry = {config_path = "/a"}', "must not be inline"), ("a = 1", "no registry.config_path")]
)
def test_a_template_of_microk8s_that_cannot_take_registries_is_refused_in_the_plan(line, words):
    (problem,) = with_template(f"[{CRI}]\n{line}\n").spec_problems
    assert words in str(problem)


def test_k3s_gets_certificates_as_files():
    files = files_for(parse_registries(PRIVATE), "/k3s")
    config = json.loads(files["registries.yaml"])["configs"]["r.test:5000"]
    assert (config["auth"], list(config["tls"])) == (LOGIN["auth"], ["ca_file"])
    assert files[config["tls"]["ca_file"].removeprefix("/k3s/")] == CA


def test_a_new_clusters_registry_takes_the_first_free_port_on_loopback():
    plan = cluster(beside(NOTHING, "other", Port(5001, 5000)), registries=LOCAL)
    assert registries.binding(registries.local_of(plan.record)) == Port(5002, 5002)
    assert waves(plan, "create_registry", "start", "announce_registry") == [
        ("start", LB),
        ("create_registry", REGISTRY),
        ("start", CP1, REGISTRY),
        ("announce_registry",),
    ]


@pytest.mark.parametrize("capabilities", [CAPABILITIES, K3S])
def test_the_same_option_or_none_changes_nothing(capabilities):
    given = {**PRIVATE, "local": {"proxy": {"url": "registry-1.docker.io", **LOGIN["auth"]}}}
    observed = having(given, capabilities)
    assert "docker.io" in registries.sources(observed.record)["mirrors"]
    assert cluster(observed, registries=parse_registries(given)).steps == cluster(observed).steps == []
    assert cluster(healthy(1, 1, capabilities), registries={}).steps == []
    assert "wörd" not in str(registries.outline(observed.record))


def test_kind_changes_in_place_and_k3s_restarts_one_node_at_a_time():
    assert waves(cluster(healthy(1, 1), registries=parse_registries(PRIVATE))) == [
        ("record",),
        ("configure_registries", CP1, W1),
        ("await_datastore", CP1),
        ("await_ready", CP1, W1),
    ]
    plan = cluster(healthy(1, 1, K3S), registries=parse_registries(PRIVATE))
    assert waves(plan, "configure_registries", "stop") == [("configure_registries", A0, S0), ("stop", S0), ("stop", A0)]


def test_a_node_that_missed_a_change_catches_up():
    observed = having(PRIVATE)
    observed = replace(observed, registries=Registries(on_nodes={**observed.registries.on_nodes, W1: "older"}))
    assert waves(cluster(observed)) == [("configure_registries", W1), ("await_ready", W1)]


def test_the_registry_follows_the_cluster_and_its_images_go_only_with_it():
    observed = having({"local": True})
    assert REGISTRY in waves(cluster(observed, "stopped"), "stop")[0]
    assert waves(cluster(down(observed, REGISTRY)), "start", "create_registry") == [("start", REGISTRY)]
    assert REGISTRY in waves(cluster(observed, "absent"), "remove_container")[0]
    moved = cluster(observed, registries=parse_registries({"local": {"port": 5555}}))
    assert waves(moved, "create_registry") == [("create_registry", REGISTRY)]
    assert waves(cluster(observed, registries={})) == [
        ("record",),
        ("remove_registry", REGISTRY),
        ("configure_registries", CP1, W1),
        ("await_datastore", CP1),
        ("announce_registry",),
        ("await_ready", CP1, W1),
    ]


def test_an_existing_registry_is_found_as_k3d_finds_it():
    plan = cluster(
        beside(healthy(), "k3d-shared", Port(12345, 5000)), registries=parse_registries({"use": ["shared:12345"]})
    )
    assert waves(plan, "attach_registry") == [("attach_registry", "k3d-shared")]
    found = registries.sources(plan.record)["mirrors"]
    assert found["k3d-shared:12345"] == found["localhost:12345"] == {"endpoint": ["http://k3d-shared:5000"]}
    refused("no_registry", cluster, healthy(), registries=parse_registries({"use": ["shared"]}))


def test_clashes_are_refused():
    refused("name_clash", cluster, beside(healthy(), REGISTRY), registries=LOCAL)
    refused(
        "port_clash", cluster, beside(healthy(), "x", Port(7, 7)), registries=parse_registries({"local": {"port": 7}})
    )
    refused("port_clash", cluster, healthy(), registries=parse_registries({"local": {"port": 20001}}))
    refused("registries_clash", cluster, healthy(mounts=(Mount("/a", "/etc/containerd/certs.d"),)), registries=LOCAL)
    rewriting = parse_registries({"mirrors": {"docker.io": {"endpoint": ["m.test"], "rewrite": {"^a": "b"}}}})
    assert cluster(healthy(capabilities=K3S), registries=rewriting).changes
    with pytest.raises(KubeError, match="rewrite needs k3s"):
        cluster(healthy(), registries=rewriting)


def test_microk8s_gets_the_same_files_and_loses_them_again(tmp_path):
    server, worker = completed({"registries": "\ufeff---\r\n" + json.dumps(PRIVATE)})
    assert (server.drift.needs_restart, SECRET in worker.settings["secrets"]) == (("registries",), True)
    host, template = SnapHost(tmp_path), f'[{CRI}.registry]\nconfig_path = "${{SNAP_DATA}}/args/certs.d"\n'
    host.write(f"{ARGS}/containerd-template.toml", template)
    settings, kept = Settings(host, Deadline(10)), {"registries": server.settings["kept"]["registries"]}
    assert [settings.apply({"kept": kept}, control_plane=False) for _ in range(2)] == [True, False]
    assert host.has(f"{ARGS}/certs.d/r.test:5000/hosts.toml")
    assert completed({"registries": PRIVATE}, registries=settings.facts()["registries"])[0].drift.needs_restart == ()

    assert settings.apply({"kept": {"registries": {}}}, control_plane=False)
    assert host.read(f"{ARGS}/containerd-template.toml") == template
    assert not host.has(f"{ARGS}/certs.d/r.test:5000")


def test_a_chosen_port_that_another_cluster_took_first_is_chosen_again_until_it_is_announced():
    observed = beside(down(having({"local": True}), REGISTRY), "other", Port(5001, 5001))
    assert registries.local_of(cluster(observed, registries=LOCAL).record)["port"] == 5001
    observed = replace(observed, record=observed.record.beginning(Task.CONFIGURE_REGISTRIES))
    assert registries.local_of(cluster(observed, registries=LOCAL).record)["port"] == 5002


def test_a_registry_that_keeps_ending_keeps_its_port():
    observed = beside(having({"local": True}), "", Port(5001, 5001))
    containers = {**observed.containers, REGISTRY: replace(observed.containers[REGISTRY], power=Power.RESTARTING)}
    observed = replace(observed, containers=containers, record=observed.record.beginning(Task.CONFIGURE_REGISTRIES))
    assert registries.local_of(cluster(observed, registries=LOCAL).record)["port"] == 5001
