"""Whatever is typed into an option is refused with a message, or stays data in every file that it gets into."""

from __future__ import annotations

import json
import re
import shlex
import subprocess
from dataclasses import asdict
from ipaddress import ip_address

import pytest
import tomlkit
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.config_file.filters import (
    Filters,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s.registries import files_for
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind.registries import (
    with_sources,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import balancer
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import registries
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import parse_mounts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.ports import parse_ports
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.layout import Layout
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.microk8s.host import config_text
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.proxy import parse_proxy
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import settings
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import parse_hosts
from ansible_collections.evenkeel.kube.plugins.module_utils._model import etcd_members, images
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import parse_labels, parse_taints
from ansible_collections.evenkeel.kube.plugins.module_utils._model.node import Role
from ansible_collections.evenkeel.kube.plugins.module_utils._registries import containerd_files, mirrors
from ansible_collections.evenkeel.kube.plugins.plugin_utils._fleet.host_variables import parse_host_variables
from support.config_plans import Planned
from support.fake_engine import serving
from support.inventories import RUN, variables_of
from support.molecule_playbooks import playbook
from support.strategies import TEXT, VALUE, accepted, altered, spoiled, thorough

PLAIN = re.compile(r"[\w.:/*@+-]*", re.ASCII)
NODES = Filters({Role.CONTROL_PLANE: ["s0", "s1", "s2"], Role.WORKER: ["a0", "a1"]})
PORT = {"host_port": 53, "container_port": 53, "protocol": "udp", "address": "::1", "node": "worker"}
MOUNT = {"source": "data", "target": "/data", "options": ["z"], "read_only": True, "node": "worker"}
SOURCES = {
    "mirrors": {"docker.io": {"endpoint": ["https://mirror.test:5000/v2/hub"]}},
    "configs": {"mirror.test:5000": {"auth": {"username": "me", "password": "x"}, "tls": {"ca_file": "/ca.pem"}}},
}
LOCAL = {"name": "reg", "port": 5001, "image": "registry:2", "volumes": ["a1:/b"], "proxy": {"url": "hub.test"}}
ON_HOSTS = {"tls_sans": ["api.test"], "api_endpoint": "api.test:6443", "registries": SOURCES}
ROLE_VARIABLES = {
    "k3s": {
        "config": {"data-dir": "/srv/k3s", "node-name": "one", "https-listen-port": 6444, "disable": ["traefik"]},
        "manifests": {"a": "kind: Namespace\n", "b.yaml": {"kind": "Namespace"}},
        "version": "v1.31.4+k3s1",
        **ON_HOSTS,
    },
    "microk8s": {"channel": "1.33/stable", "users": ["ops"], "addons": {"dns": "192.0.2.1 'a b'"}, **ON_HOSTS},
}


def mounts(*entries):
    return parse_mounts(entries, cwd="/here", home="/home/me")


def read_yaml(text):
    """By libyaml, of which the Go programs' reader is a port."""
    return yaml.load(text, yaml.CSafeLoader)


@thorough
@given(spoiled("80:80", "[::1]:53:53/udp", "0.0.0.0:90-91:80-81") | altered(PORT) | VALUE)
def test_ports(entry):
    for port in accepted(parse_ports, [entry]) or ():
        assert parse_ports([asdict(port)]) == (port,)
        assert all(0 < number < 65536 for number in (port.host_port, port.container_port))
        assert PLAIN.fullmatch(port.address + port.protocol + port.node)


@thorough
@given(spoiled("/a:/b", "./a:/b:ro,z", "~/a:/b/c", "volume:/b") | altered(MOUNT) | VALUE)
def test_mounts(entry):
    for mount in accepted(mounts, entry) or ():
        assert mounts(asdict(mount)) == (mount,)
        # The engine splits it so.
        assert str(mount).split(":") == [mount.source, mount.target, *filter(None, [mount.options])]
        assert ".." not in mount.target.split("/")


@thorough
@given(st.lists(spoiled("all", "server:0", "agents:*", "server:0-2", "agent[0,1]", "server[1:]"), max_size=2))
def test_node_filters(filters):
    selectors = accepted(NODES.select, filters) or []
    chosen = [name for selector in selectors for name in NODES.nodes([selector])]
    assert sorted(chosen) == sorted(NODES.nodes(selectors))
    assert all(NODES.nodes([selector]) for selector in selectors if selector != "loadbalancer")


@given(st.integers(0, 4), st.integers(0, 4), st.sampled_from(["server:{}-{}", "servers[{}:{}]"]))
def test_a_range_of_nodes_has_both_its_ends(first, last, form):
    expected = [f"s{number}" for number in range(first, last + 1)] if first <= last < 3 else None
    assert accepted(NODES.select, [form.format(first, last)]) == expected


@thorough
@given(altered({"example.test/a": "b"}), spoiled("a=b:NoSchedule") | altered({"key": "a", "effect": "NoExecute"}))
def test_labels_and_taints(labels, taint):
    for key, value in {**(accepted(parse_labels, labels) or {}), **(accepted(parse_taints, [taint]) or {})}.items():
        assert PLAIN.fullmatch(key + value)


@thorough
@given(altered({"db.test": ["192.0.2.1", "fe80::1"]}))
def test_host_records(hosts):
    for name, addresses in (accepted(parse_hosts, hosts, need_addresses=True) or {}).items():
        assert re.fullmatch(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*", name)
        assert addresses
        assert all(PLAIN.fullmatch(address) and ip_address(address) for address in addresses)


@given(spoiled("app", "r.test:5000/team/app:1", f"app@sha256:{'ab' * 32}"))
def test_names_of_images(text):
    for name in accepted(images.spellings, text) or ():
        assert PLAIN.fullmatch(name)
        assert images.full_name(name) == name


@given(spoiled("https://etcd.test:2380", "http://[::1]:2380/"), spoiled("0x8e9e05c52164694d"))
def test_urls_and_ids_of_members(url, number):
    assert re.fullmatch(r"(https?://[^\s,=]+:[0-9]+)?", accepted(etcd_members.parse_url, url, "URL") or "")
    assert 0 <= (accepted(etcd_members.parse_id, number) or 0) < 2**64


@pytest.mark.parametrize(
    ("option", "text"),
    [("name", "demo"), ("api_address", "::1"), ("subnet", "10.9.0.0/24"), ("tls_sans", "a.test"), ("ports", "81:80")],
)
@given(data=st.data())
def test_what_reaches_the_balancer_and_kubeadm(option, text, data):
    typed = data.draw(spoiled(text))
    options = {option: [typed] if option in ("tls_sans", "ports") else typed}
    if planned := accepted(Planned, None, distribution="kind", **options):
        config = balancer.render(planned.record)
        assert re.findall(r"(?m)^\w+", config) == ["global", "defaults", *["listen"] * (1 + (option == "ports"))]
        assert all(re.fullmatch(r"  server (\S+) \1:\d+ check[a-z -]*", s) for s in re.findall("  server .*", config))
        cluster = planned.documents(planned.nodes[0])["ClusterConfiguration"]
        assert PLAIN.fullmatch("".join([cluster["clusterName"], *cluster["apiServer"]["certSANs"]]))


@thorough
@given(spoiled("kubelet-arg", "token"), VALUE)
@example("token", "a\x85b")
@example("kubelet-arg", ["\x7f"])
def test_settings_of_k3s(key, value):
    for values in (accepted(settings.parse, {key: value}) or {}).values():
        assert {name.rstrip("+"): item for name, item in read_yaml(settings.config_file(values)).items()} == values


@thorough
@given(altered({**SOURCES, "local": LOCAL, "use": ["other:5000"]}))
def test_registries(option):
    parsed = accepted(parse_registries, option) or {}
    for path, text in containerd_files.hosts_files(parsed).items():
        assert re.fullmatch(r"[^./][^/]*/hosts\.toml", path)
        assert tomlkit.parse(text).keys() <= {"host", "ca"}


@given(TEXT)
@example("a\x85b")
@example("\x7f")
def test_a_password_arrives_as_it_was_given(middle):
    auth = {"username": "me", "password": f"<{middle}>"}
    sources = mirrors.parse_sources({"configs": {"r.test": {"auth": auth}}}, "registries")
    toml, _folder = with_sources("version = 2\n", sources, "node")
    assert tomlkit.parse(toml)["plugins"]["io.containerd.grpc.v1.cri"]["registry"]["configs"]["r.test"]["auth"] == auth
    assert "$" not in toml
    assert read_yaml(files_for(sources, "/k3s")["registries.yaml"])["configs"]["r.test"]["auth"] == auth
    assert read_yaml(registries.proxy_environment({"proxy": auth})["REGISTRY_PROXY_PASSWORD"]) == auth["password"]


@given(altered({"http_proxy": "http://me:a%40b@proxy.test:3128", "no_proxy": ["*.test", "[::1]"]}))
def test_a_shell_reads_a_proxy_as_it_was_given(option):
    if proxy := accepted(parse_proxy, option):
        script = config_text.with_variables("", proxy) + "".join(f'printf "%s\\n" "${name}"\n' for name in proxy)
        assert subprocess.check_output(["sh", "-c", script], text=True).splitlines() == list(proxy.values())
        # systemd's EnvironmentFile has them without quotes.
        assert all(shlex.split(value, comments=True) == [value] for value in proxy.values())


@given(spoiled("/srv/k3s") | VALUE)
@example(["/srv/k3s"])
def test_a_data_folder_is_one_word_of_the_unit(folder):
    if spec := variables_of(config={"data-dir": folder}).spec:
        kept = spec.settings["config"]["data-dir"]
        unit = Layout(Role.CONTROL_PLANE, "k3s.service", data=kept).drop_in_text()
        assert PLAIN.fullmatch(kept)
        assert f" {kept}/server/db/state.db " in unit


@pytest.mark.parametrize("distribution", ROLE_VARIABLES)
@thorough
@given(data=st.data())
def test_variables_of_a_fleet(distribution, data):
    valid = ROLE_VARIABLES[distribution]
    host = {"labels": {"a": "b"}, "taints": ["a:NoSchedule"], "address": "192.0.2.1", "proxy": "http://p.test"}
    given = data.draw(altered({**host, **valid}))
    options = {key: given[key] for key in valid if key in given}
    # The role's argument spec has seen to these.
    options = {k: v for k, v in options.items() if k not in ("config", "manifests") or isinstance(v, dict)}
    host = {"role": "control_plane", **{key: given[key] for key in host if key in given}}
    found = parse_host_variables(
        {"distribution": distribution, "host": host, "options": {"name": "a", **options}, "run": RUN}, str
    )
    assert bool(found.error) != bool(found.spec)
    if found.spec:
        kept = json.loads(json.dumps(found.spec.settings))
        names = [*kept.get("tls_sans", ()), *kept.get("manifests", ()), *(found.spec.addons or ())]
        assert PLAIN.fullmatch("".join([*names, *(kept.get(key, "") for key in ("api_endpoint", "channel", "name"))]))


@pytest.mark.parametrize("name", ["up", "molecule_create"])
def test_text_that_ansible_does_not_trust_never_becomes_a_template(tmp_path, name):
    variables = {"evenkeel_cluster": "{{ lookup('env', 'TYPED') }}"}
    with serving() as engine:
        done = playbook(name, tmp_path, variables, TYPED="a{{ 6*7 }}", DOCKER_HOST=engine.url)
    assert done.returncode
    assert "name 'a{{ 6*7 }}'" in done.stdout
    # The plays that follow would trust it there.
    assert not any("6*7" in file.read_text() for file in (tmp_path / "inventory").iterdir())
