"""k3d's config. The first part has a case for each example in k3d's documentation, with other values."""

from __future__ import annotations

import base64
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.container_steps import host_names
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.k3s import extras, images
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import balancer
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import balancer_layout
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.environment import node_environment
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import Observed, Surroundings
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._model.actions import Action
from support import observations
from support.config_plans import Planned, k3d, refused
from support.observations import A0, A1, K3S, S0, S1, S2

A2 = "k3d-demo-agent-2"
MANIFESTS = "/var/lib/rancher/k3s/server/manifests"
EVERYTHING = k3d("""
metadata:
  name: demo # prefixed with k3d-
servers: 1
agents: 2
kubeAPI: {host: "api.shop.test", hostIP: "127.0.0.3", hostPort: "6551"}
image: rancher/k3s:v1.34.2-k3s1
network: shop-net
subnet: "172.27.0.0/16"
token: hushHushHush
volumes:
  - volume: /srv/shop:/mnt/shop
    nodeFilters:
      - server:0
      - agent:*
ports:
  - port: 8090:80
    nodeFilters:
      - loadbalancer
env:
  - envVar: colour=deep-green
    nodeFilters:
      - server:0
files:
  - description: 'Embedded'
    source: |
      kind: Namespace
    destination: k3s-manifests-custom/one.yaml
  - description: 'Beside the config'
    source: two.yaml
    destination: /var/lib/rancher/k3s/server/manifests/two.yaml
    nodeFilters:
    - "server:*"
registries:
  create:
    name: images.localhost
    host: "0.0.0.0"
    hostPort: "5055"
    proxy: {remoteURL: "https://upstream.test", username: "", password: ""}
    volumes:
      - /srv/images:/var/lib/registry
  use:
    - k3d-other:5000
  config: |
    mirrors:
      "shop.test":
        endpoint:
          - http://shop.test:5000
hostAliases:
  - {ip: 192.0.2.4, hostnames: [one.test, Two.test]}
  - {ip: 192.0.2.5, hostnames: [three.test]}
options:
  k3d:
    wait: true
    timeout: "90s"
    disableLoadbalancer: false
    disableImageVolume: false
    disableRollback: false
    loadbalancer:
      configOverrides:
        - settings.workerConnections=3000
  k3s:
    extraArgs:
      - arg: "--tls-san=more.shop.test"
        nodeFilters:
          - server:*
    nodeLabels:
      - label: shelf=top
        nodeFilters:
          - agent:1
  kubeconfig: {updateDefaultKubeconfig: true, switchCurrentContext: true}
  runtime:
    gpuRequest: all
    labels:
      - label: team=shop
        nodeFilters:
          - agent:1
    ulimits:
      - {name: nofile, soft: 20000, hard: 30000}
""")


def body_of(planned, name):
    body = {"HostConfig": {}, "Labels": {}, "Env": []}
    extras.complete_body(body, planned.own(name))
    return body


def arguments(*entries, counts="servers: 3\nagents: 2"):
    listed = [{"arg": arg, "nodeFilters": [nodes]} for arg, nodes in entries]
    return k3d(f"{counts}\noptions: {{k3s: {{extraArgs: {listed}}}}}")


@pytest.fixture
def everything(tmp_path):
    (tmp_path / "two.yaml").write_bytes(b"\xff any bytes")
    (tmp_path / "k3d.yaml").write_text(EVERYTHING)
    return tmp_path / "k3d.yaml"


# The examples


def test_the_least_config():
    assert Planned(k3d(), name=None).nodes == ["k3d-k3s-default-server-0"]
    assert Planned(k3d(), subnet="172.30.0.0/24", api_port=20001).record == observations.new_record(capabilities=K3S)


def test_every_option(everything):
    beside = Observed(surroundings=Surroundings(container_names=frozenset({"k3d-other"})))
    planned = Planned(str(everything), beside, name=None)
    record = planned.record
    assert planned.nodes == [S0, A0, A1]
    assert (record.api_url(None), record.api_address) == ("https://api.shop.test:6551", "127.0.0.3")
    assert "api.shop.test" in record.api_names(None)
    assert (record.image, record.network, record.subnet) == ("rancher/k3s:v1.34.2-k3s1", "shop-net", "172.27.0.0/16")
    assert record.settings == {"control_plane": {"token": "hushHushHush", "tls-san": ["more.shop.test"]}}
    assert [planned.mounts(name) for name in planned.nodes] == [["/srv/shop:/mnt/shop"]] * 3
    assert planned.ports() == ["127.0.0.1:8090:80/tcp@all"]
    assert [node_environment(record, K3S, node) for node in record.nodes] == [{"colour": "deep-green"}, {}, {}]
    files = {path: base64.b64decode(content) for path, content in planned.own(S0)["files"].items()}
    assert files == {f"{MANIFESTS}/custom/one.yaml": b"kind: Namespace\n", f"{MANIFESTS}/two.yaml": b"\xff any bytes"}
    assert list(planned.own(A0)["files"]) == [f"{MANIFESTS}/custom/one.yaml"]
    local = {"name": "images.localhost", "address": "0.0.0.0", "port": 5055, "container_port": 5000}
    assert planned.wanted.registries == parse_registries(
        {
            "local": {**local, "proxy": {"url": "https://upstream.test"}, "volumes": ["/srv/images:/var/lib/registry"]},
            "use": ["k3d-other:5000"],
            "mirrors": {"shop.test": {"endpoint": ["http://shop.test:5000"]}},
        }
    )
    aliases = {"one.test": ["192.0.2.4"], "two.test": ["192.0.2.4"], "three.test": ["192.0.2.5"]}
    assert record.config.cluster["hostAliases"] == aliases
    assert "maxconn 3000" in balancer.render(record)
    assert [planned.own(name).get("extraArgs") for name in (A0, A1)] == [None, {"node-label": ["shelf=top"]}]
    assert planned.task.merge_kubeconfig is True
    assert [body_of(planned, name)["Labels"] for name in (A0, A1)] == [{}, {"team": "shop"}]
    assert body_of(planned, S0)["HostConfig"] == {
        "Ulimits": [{"Name": "nofile", "Soft": 20000, "Hard": 30000}],
        "DeviceRequests": [{"Driver": "", "Count": -1, "DeviceIDs": [], "Capabilities": [["gpu"]]}],
    }
    assert [problem.message.split()[2].rstrip(":") for problem in planned.warnings] == [
        "options.k3d.disableImageVolume",
        "options.k3d.disableRollback",
        "options.k3d.timeout",
    ]
    assert "deep-green" in planned.job.secrets


def test_a_registry_with_an_embedded_registries_file():
    text = """
    agents: 2
    registries:
      create:
        name: pantry
      config: |
        mirrors:
          "corp.test": {endpoint: ["https://corp.test"]}
        configs:
          corp.test:
            auth: {username: me, password: 007007}
            tls: {ca_file: "/etc/ssl/certs/corp.pem", insecure_skip_verify: false}
    """
    tls = {"ca_file": "/etc/ssl/certs/corp.pem", "insecure_skip_verify": False}
    expected = {
        "local": {"name": "pantry", "container_port": 5000},
        "mirrors": {"corp.test": {"endpoint": ["https://corp.test"]}},
        "configs": {"corp.test": {"auth": {"username": "me", "password": "007007"}, "tls": tls}},
    }
    assert Planned(k3d(text)).task.spec.registries == parse_registries(expected, cwd="/", home="/")


def test_a_pull_through_cache_with_a_registries_file_beside_the_config(tmp_path):
    (tmp_path / "mirrors.yaml").write_text('mirrors: {"docker.io": {endpoint: ["http://hub:5000"]}}')
    create = "{name: hub, proxy: {remoteURL: 'https://hub.test'}, volumes: ['/srv/hub:/var/lib/registry']}"
    (tmp_path / "k3d.yaml").write_text(k3d(f"registries: {{config: mirrors.yaml, create: {create}}}"))
    local = {"name": "hub", "container_port": 5000, "volumes": ["/srv/hub:/var/lib/registry"]}
    expected = {
        "local": {**local, "proxy": {"url": "https://hub.test"}},
        "mirrors": {"docker.io": {"endpoint": ["http://hub:5000"]}},
    }
    assert Planned(str(tmp_path / "k3d.yaml")).task.spec.registries == parse_registries(expected, cwd="/", home="/")


# Versions, filters and fields


def test_every_version_gives_the_same_cluster():
    shared = "agents: 2\nenv: [{envVar: 'a=b,c', nodeFilters: ['%s']}]\n"
    labels = "[{label: x=y, nodeFilters: ['%s', loadbalancer]}]"
    oldest = (
        f"name: demo\n{shared % 'agent[0:1]'}labels: {labels % 'server[0]'}\nregistries: {{create: true, use: []}}\n"
    )
    oldest += "options: {k3s: {extraServerArgs: [--tls-san, a.test], extraAgentArgs: []}}"
    later = f"{shared % 'agent:0-1'}registries: {{create: {{name: k3d-demo-registry, hostPort: random}}}}\noptions:\n"
    later += f"  runtime: {{labels: {labels % 'server:0'}}}\n"
    later += "  k3s: {extraArgs: [{arg: --tls-san=a.test, nodeFilters: ['server:*']}]}\n"
    files = [k3d(oldest, 2), k3d(f"{later}name: demo", 3), *(k3d(later + "metadata: {name: demo}", v) for v in (4, 5))]
    first, *others = (Planned(text, name=None).record for text in files)
    assert others == [first] * 3
    assert first.settings == {"control_plane": {"tls-san": ["a.test"]}}
    assert first.config.cluster == {
        "runtime.labels of the loadbalancer": {"x": "y"},
        "ports without an address": ["registry"],
    }
    assert first.config.nodes == {
        A0: {"env": {"a": "b,c"}},
        A1: {"env": {"a": "b,c"}},
        S0: {"runtime.labels": {"x": "y"}},
    }


@pytest.mark.parametrize(
    ("filters", "selectors"),
    [
        ([], ["all"]),
        (["all", "server:0"], ["all"]),
        (["servers:*", "agents:*"], ["all"]),
        (["server:*", "server:1", "agent:2"], ["control_plane", A2]),
        (["server:0,2"], [S0, S2]),
        (["agent:1-"], [A1, A2]),
        (["agent:-1"], [A0, A1]),
        (["server:1-2", "loadbalancer"], [S1, S2]),
    ],
)
def test_node_filters(filters, selectors):
    planned = Planned(k3d(f"servers: 3\nagents: 3\nvolumes: [{{volume: 'cache:k3s-storage', nodeFilters: {filters}}}]"))
    assert [mount.node for mount in planned.record.mounts] == selectors
    assert str(planned.record.mounts[0]) == "cache:/var/lib/rancher/k3s/storage"
    assert ("volumes[0] on loadbalancer has no effect" in planned.named) == ("loadbalancer" in filters)


@pytest.mark.parametrize(
    ("port", "filters", "published", "behind"),
    [
        ("81:53", [], "127.0.0.1:81:53/tcp@all", [S0, A0, A1]),
        ("0.0.0.0:81:53/tcp", ["agent:*"], "0.0.0.0:81:53/tcp@worker", [A0, A1]),
        ("'[::1]:81:53'", ["agent:1"], "[::1]:81:53/tcp@all", [A1]),
        ("81:53", ["server:0:proxy", "agent:0"], "127.0.0.1:81:53/tcp@all", [S0, A0]),
        ("81:53", ["server:*:direct"], f"127.0.0.1:81:53/tcp@{S0}", None),
        ("81:53/udp", ["agent:1"], f"127.0.0.1:81:53/udp@{A1}", None),
        ("81:53/udp", ["loadbalancer"], f"127.0.0.1:81:53/udp@{S0}", None),
    ],
)
def test_ports(port, filters, published, behind):
    planned = Planned(k3d(f"agents: 2\nports:\n- port: {port}\n  nodeFilters: {filters}"))
    assert planned.ports() == [published]
    assert balancer_layout.backends(planned.record).get(53) == (
        behind and [planned.record.node(n).address for n in behind]
    )


def test_ports_that_are_left_to_us_are_chosen_once():
    text = k3d("ports: [{port: 80}, {port: '127.0.0.2::443'}, {port: 53/udp}, {port: 9000-9001:90-91}]")
    first = Planned(text)
    assert len({port.host_port for port in first.record.ports} - {0}) == 5
    assert Planned(text, first.built()).plan.steps == []


def test_arguments_go_to_a_role_or_a_node_and_what_servers_share_to_all_of_them():
    planned = Planned(
        arguments(
            ("--disable=traefik", "server:0"),
            ("--no-deploy servicelb", "all"),
            ("--cluster-init", "server:0"),
            ("--kubelet-arg=eviction-hard=imagefs.available<1%,nodefs.available<1%", "agent:*"),
            ("--node-taint", "server:1"),
            ("a=b:NoSchedule", "server:1"),
        )
    )
    assert planned.record.settings == {
        "control_plane": {"disable": ["servicelb", "traefik"]},
        "worker": {"kubelet-arg": ["eviction-hard=imagefs.available<1%,nodefs.available<1%"]},
    }
    assert planned.record.config.nodes == {S1: {"extraArgs": {"node-taint": ["a=b:NoSchedule"]}}}


def test_limits_of_containers():
    runtime = """{serversMemory: 1.5G, agentsMemory: 512MiB, hostPidMode: true, gpuRequest: '"device=0,2"'}"""
    planned = Planned(k3d(f"agents: 1\nvolumes: [{{volume: /scratch}}]\noptions: {{runtime: {runtime}}}"))
    server, agent = body_of(planned, S0), body_of(planned, A0)
    assert (server["HostConfig"]["Memory"], agent["HostConfig"]["Memory"]) == (3 << 29, 1 << 29)
    assert (agent["Env"], agent["Volumes"]) == (["EVENKEEL_MEMORY_KIB=524288"], {"/scratch": {}})
    assert agent["HostConfig"]["PidMode"] == "host"
    assert [(gpus["Count"], gpus["DeviceIDs"]) for gpus in agent["HostConfig"]["DeviceRequests"]] == [(0, ["0", "2"])]


def test_how_k3d_would_behave():
    own = "{wait: false, timeout: 1h30m, disableHostIPInjection: true, disableLoadbalancer: true}"
    text = k3d(f"options: {{k3d: {own}, kubeconfig: {{updateDefaultKubeconfig: true, switchCurrentContext: false}}}}")
    planned = Planned(text)
    assert (planned.wanted.wait, round(planned.job.deadline.remaining, -2)) == (False, 5400)
    assert planned.record.config.cluster["switchCurrentContext"] is False
    assert host_names(planned.record, K3S) == ["host.evenkeel.internal"]
    assert "disableLoadbalancer: true has no effect" in planned.named
    planned = Planned(text, wait=True, timeout=599, merge_kubeconfig=False)
    assert (planned.wanted.wait, planned.task.merge_kubeconfig) == (True, False)
    assert planned.job.deadline.remaining <= 600


def test_a_channel_gives_the_image(monkeypatch):
    class Channels(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(302 if self.path == "/v1.33" else 404)
            if self.path == "/v1.33":
                self.send_header("Location", "/tag/v1.33.9%2Bk3s2")
            self.end_headers()

    assert [Planned(k3d(f"image: {image}")).task.channel for image in ("stable", "+v1.33")] == ["stable", "v1.33"]
    assert Planned(k3d("image: stable"), version="1.35.5").task.channel == ""
    with HTTPServer(("127.0.0.1", 0), Channels) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(images, "CHANNELS_URL", f"http://127.0.0.1:{server.server_port}")
        assert images.image_of_channel("v1.33", Deadline(20)) == "docker.io/rancher/k3s:v1.33.9-k3s2"
        with pytest.raises(RefusalError, match="image cannot be honoured: the channel none gives no release"):
            images.image_of_channel("none", Deadline(20))
        server.shutdown()


def test_an_existing_network_is_shared_from_its_highest_free_addresses():
    around = Observed(surroundings=Surroundings({"lan": ("fd00::/64", "10.9.0.0/24")}, addresses={"10.9.0.254"}))
    record = Planned(k3d("network: lan"), around).record
    assert (record.subnet, record.balancer_address, record.nodes[0].address) == (
        "10.9.0.0/24",
        "10.9.0.253",
        "10.9.0.252",
    )
    assert "network lan exists, and lacks 10.8.0.0/24" in refused(k3d("network: lan\nsubnet: 10.8.0.0/24"), around)


def test_options_win():
    text = arguments(("--disable=a", "all"), ("--kubelet-arg=v=1", "agent:1"), ("--tls-san=a.test", "server:*"))
    text += "\nenv: [{envVar: A=file}, {envVar: B=file}]\nimage: a:1\nregistries: {use: [r], create: {name: mine}}"
    settings = {"disable": ["b"], "kubelet-arg": ["v=2"]}
    planned = Planned(
        text, control_planes=1, image="b:1", env={"A": "task"}, k3s_config=settings, registries={"use": []}
    )
    assert (planned.nodes, planned.record.image) == ([S0, A0, A1], "b:1")
    assert planned.record.settings["control_plane"] == {**settings, "tls-san": ["a.test"]}
    assert "extraArgs" not in planned.own(A1)
    assert node_environment(planned.record, K3S, planned.record.node(A1)) == {"A": "task", "B": "file"}
    assert planned.wanted.registries == parse_registries(
        {"use": [], "local": {"name": "mine", "container_port": 5000}}, cwd="/", home="/"
    )


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (k3d("name: x"), "unknown field name"),
        (k3d("options: {k3s: {extraServerArgs: []}}", 3), "unknown field options.k3s.extraServerArgs"),
        (k3d("servers: many"), "servers must be a whole number"),
        (k3d("servers: 0"), "control_planes must be from 1 to 9"),
        (k3d("agents: 99999999999"), "workers must be from 0 to 400"),
        (k3d("network: host"), "network cannot be honoured"),
        (k3d("env: [{envVar: a=b, nodeFilters: ['agent:0']}]"), "env[0]: the node filter 'agent:0' is out of range"),
        (k3d("env: [{envVar: a=b, nodeFilters: [server]}]"), "does not say which"),
        (k3d("env: [{envVar: a=b, nodeFilters: ['node:0']}]"), "is not such as"),
        (k3d("env: [{envVar: a=b, nodeFilters: ['server:0:direct']}]"), "only a port's can"),
        (
            k3d("agents: 1\nports: [{port: '1:2', nodeFilters: ['all:direct']}]"),
            "needs one node, and its filters give 2",
        ),
        (k3d("ports: [{port: web}]"), "ports[0]: 'web' is not"),
        (k3d("files: [{source: gone, destination: /a}]"), "gone does not exist"),
        (k3d('files: [{source: "a\\n", destination: a/b}]'), "is not an absolute path"),
        (k3d('files: [{source: "a\\n", destination: /run/b}]'), "files[0] cannot be honoured"),
        (k3d("hostAliases: [{ip: here, hostnames: [a]}]"), "hostAliases[0]: The address of a 'here'"),
        (k3d("options: {runtime: {agentsMemory: lots}}"), "agentsMemory: 'lots' is not an amount"),
        (k3d("options: {runtime: {labels: [{label: k3d.role=x}]}}"), "labels[0]: the label 'k3d.role'"),
        (k3d("options: {k3d: {timeout: soon}}"), "timeout: 'soon' is not a time"),
        (k3d('registries: {config: "mirror: {}\\n"}'), "unknown field registries.config.mirror"),
        (arguments(("--node-ip=10.0.0.1", "server:0")), "k3s argument --node-ip cannot be honoured"),
        (arguments(("--cluster-cidr=10.42.0.0/16,fd00::/56", "server:*")), "cluster-cidr must be an IPv4 range"),
        (arguments(("traefik", "server:*")), "neither starts with --"),
    ],
)
def test_refusals_name_the_field(text, words):
    assert words in refused(text)


# A cluster that exists


def test_the_same_file_changes_nothing_and_others_are_refused_by_name(everything):
    plain = EVERYTHING[: EVERYTHING.index("registries:")] + EVERYTHING[EVERYTHING.index("hostAliases:") :]
    everything.write_text(plain)
    built = Planned(str(everything)).built()
    assert Planned(str(everything), built).plan.steps == []
    for old, new, words in (
        ("hushHushHush", "another-secret", "The setting token cannot change"),
        ("three.test", "four.test", "hostAliases cannot change"),
        ("shelf=top", "shelf=low", f"extraArgs (node-label) cannot change on the existing node {A1}"),
        ("custom/one", "custom/uno", "one.yaml is taken out"),
        ("30000", "30001", "ulimits (nofile)"),
    ):
        everything.write_text(plain.replace(old, new))
        message = refused(str(everything), built)
        assert words in message
        assert "another-secret" not in message


@pytest.mark.parametrize(
    ("before", "after", "action", "nodes"),
    [
        ("", "options: {k3s: {extraArgs: [{arg: --debug, nodeFilters: ['agent:1']}]}}", Action.RECONFIGURE, [A1]),
        ("options: {k3s: {extraArgs: [{arg: --debug, nodeFilters: ['server:*']}]}}", "", Action.RECONFIGURE, [S0]),
        ("", 'files: [{source: "a\\n", destination: /a, nodeFilters: ["agent:0"]}]', Action.RECONFIGURE, [A0]),
        ("", "env: [{envVar: A=b, nodeFilters: ['agent:1']}]", Action.RECREATE, [A1]),
        ("ports: [{port: '81:80'}]", "", Action.CREATE_BALANCER, [observations.K3S_LB]),
        (
            "",
            "options: {k3d: {loadbalancer: {configOverrides: [settings.defaultProxyTimeout=9]}}}",
            Action.CONFIGURE_BALANCER,
            [observations.K3S_LB],
        ),
    ],
)
def test_what_can_change_does(before, after, action, nodes):
    assert (
        Planned(k3d(f"agents: 2\n{after}"), Planned(k3d(f"agents: 2\n{before}")).built()).plan.nodes_of(action) == nodes
    )


def test_a_count_that_the_file_leaves_out_removes_no_node():
    assert Planned(k3d(), observations.healthy(3, 2, K3S)).plan.steps == []


def test_a_later_node_gets_what_its_role_has():
    text = "agents: 1\nenv: [{envVar: A=1, nodeFilters: ['agent:*']}, {envVar: B=2, nodeFilters: ['agent:0']}]"
    record = observations.node(Planned(k3d(text)).built(), "extra").record
    assert node_environment(record, K3S, record.node("extra")) == {"A": "1"}


def test_the_file_that_k3d_made_a_cluster_from_changes_nothing_in_it():
    inherited = {"control_plane": {"disable": ["traefik"], "tls-san": ["0.0.0.0", "a.test"]}}
    observed = observations.adopted(observations.healthy(1, 0, K3S), inherited_settings=inherited)
    text = arguments(("--disable=traefik", "server:0"), ("--tls-san=a.test", "server:*"), counts="token: hush-hush")
    planned = Planned(text, observed)
    assert planned.plan.steps == []
    assert "taken to have the config's token" in planned.named


def test_a_new_node_of_an_adopted_cluster_gets_its_role_s_labels_and_taints():
    given = (("--node-label=tier=edge", "agent:*"), ("--node-taint=edge=yes:NoSchedule", "agent:*"))
    observed = observations.adopted(observations.healthy(1, 1, K3S))
    assert Planned(arguments(*given, counts="agents: 1"), observed).plan.steps == []
    grown = Planned(arguments(*given, counts="agents: 2"), observed)
    expected = {"node-label": ["tier=edge"], "node-taint": ["edge=yes:NoSchedule"]}
    assert grown.own(observations.A1).get("registration") == expected
    assert "registration" not in grown.own(observations.S0)
    assert "registration" not in grown.named

    # A record that was stored without them takes them, and no node restarts.
    config = replace(grown.record.config, nodes={})
    stored = replace(observed, record=replace(observed.record, config=config, generation=1))
    again = Planned(arguments(*given, counts="agents: 1"), stored)
    assert [step.action.value for step in again.plan.steps] == ["record"]
