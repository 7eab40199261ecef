"""Mounts, certificates' files and k3d's addresses, as far as they can be judged without a cluster."""

from __future__ import annotations

from dataclasses import replace

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.apply.mount_sources import folders_to_make
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.base import Cluster
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.images import tag_problems
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.table import DEFAULT
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import bind_mounts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.client import Engine
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine.connection import Connection
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model import balancer_layout, registries
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.mounts import Mount
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.observed import EngineFacts
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.plan import mount_sources
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec import registry_certificates
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.spec.registries_option import parse_registries
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._k3s import settings
from ansible_collections.evenkeel.kube.plugins.module_utils._model.labels import LabelsAndTaints
from support import fake_engine
from support.config_plans import Planned, k3d, refused
from support.observations import CP1, K3S, NOTHING, W1, cluster, deleted, down, healthy, node

CA = "-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n"
KEY = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----\n"
NO_SOURCE = {"POST /containers/create": (400, {"message": 'invalid mount config for type "bind": does not exist'})}


def engine_at(server, **facts):
    engine = Engine(Connection(server.url), Deadline(30))
    engine.facts = replace(engine.facts, **facts)
    return engine


@pytest.mark.parametrize(
    ("version", "security", "expected"),
    [
        (fake_engine.DOCKER, [], ["cache:/cache"]),
        (fake_engine.DOCKER, ["name=selinux"], ["cache:/cache", "/b:/b:z"]),
        (fake_engine.PODMAN, [], ["cache:/cache", "/a:/a:ro,rslave", "/b:/b:z"]),
    ],
)
def test_docker_gets_paths_in_the_form_that_makes_no_folder(version, security, expected):
    mounts, host = [Mount("cache", "/cache"), Mount("/a", "/a", "ro,rslave"), Mount("/b", "/b", "z")], {}
    with fake_engine.serving(version=version, SecurityOptions=security) as server:
        bind_mounts.add_mounts(host, mounts, engine_at(server), Deadline(30))
    assert host["Binds"] == expected
    assert len(host.get("Mounts", ())) == len(mounts) - len(expected)
    if version is fake_engine.DOCKER:
        assert (host["Mounts"][0]["ReadOnly"], host["Mounts"][0]["BindOptions"]) == (True, {"Propagation": "rslave"})


def folders(plan, observed, **facts):
    with fake_engine.serving(NO_SOURCE) as server:
        return folders_to_make(Cluster(engine_at(server, **facts), DEFAULT, plan.record, Deadline(30)), plan, observed)


def test_a_folder_is_not_made_for_a_remote_engine(tmp_path):
    plan = cluster(NOTHING, mounts=(Mount(f"{tmp_path}/src", "/src"),))
    assert folders(plan, NOTHING) == [f"{tmp_path}/src"]
    with pytest.raises(RefusalError, match="cannot make a folder on builder"):
        folders(plan, NOTHING, host="builder", local=False)


def test_a_lost_node_does_not_come_back_on_an_empty_folder(tmp_path):
    observed = deleted(healthy(1, 1, mounts=(Mount(f"{tmp_path}/data", "/data", node=W1),)), W1)
    with pytest.raises(RefusalError, match=f"{W1} mounts {tmp_path}/data, which no longer exists"):
        folders(cluster(observed), observed)


def test_a_node_whose_source_has_vanished_can_only_stop_or_go():
    observed = healthy(1, 1)
    worker = replace(observed.containers[W1], missing_sources=("/src",))
    running = replace(observed, containers={**observed.containers, W1: worker})
    stopped = down(running, W1)
    for plan, seen, blocked in (
        (cluster(running), running, True),
        (cluster(stopped), stopped, True),
        (cluster(running, "stopped"), running, False),
        (node(stopped, W1, "absent"), stopped, False),
        (node(stopped, CP1, "restarted"), stopped, False),
    ):
        assert bool(mount_sources.blocking(plan, seen)) is blocked


def certificates(text, tls):
    planned = Planned(k3d(text), registries={"configs": {"r.test": {"tls": tls}}})
    with fake_engine.serving(version=fake_engine.PODMAN) as server:
        planned.job.engine = engine_at(server, local=True)
        wanted = registry_certificates.of_task(planned.job, planned.wanted, NOTHING)
    return wanted.registries["configs"]["r.test"]["tls"], planned.job.secrets


def test_files_are_read_from_this_machine_as_editors_save_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ca.pem").write_bytes(CA.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "both.pem").write_text(CA + KEY)
    tls, secrets = certificates("", {"ca_file": "ca.pem", "cert_file": "~/both.pem", "key_file": "./both.pem"})
    assert tls == {"ca": CA, "cert": CA, "key": KEY}
    assert "c2VjcmV0" in secrets


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("volumes: [{volume: '@:/certs'}]", {"ca_file": "/certs/ca.pem"}),
        ("volumes: [{volume: '@/ca.pem:/certs/ca.pem'}]", {"ca_file": "/certs/ca.pem"}),
        ("volumes: [{volume: '@:/certs', nodeFilters: ['server:0']}]", {"ca": CA}),
        ("files: [{source: '@/ca.pem', destination: /certs/ca.pem}]", {"ca": CA}),
    ],
)
def test_a_path_in_the_nodes_still_works(tmp_path, text, expected):
    (tmp_path / "ca.pem").write_text(CA)
    text = text.replace("@", str(tmp_path))
    assert certificates(text, {"ca_file": "/certs/ca.pem"})[0] == expected
    with pytest.raises(RefusalError, match=r"ca_file /certs/other\.pem does not exist"):
        certificates(text, {"ca_file": "/certs/other.pem"})


def test_a_later_setting_cannot_switch_registries_off():
    observed = healthy(1, 0, K3S, registries=parse_registries({"mirrors": {"docker.io": {"endpoint": "r.test"}}}))
    with pytest.raises(RefusalError, match="private-registry"):
        cluster(observed, settings=settings.parse({"private-registry": "/r.yaml"}))


@pytest.mark.parametrize(
    ("text", "variable"),
    [
        ("volumes:\n  - volume: ${APP_DATA}:/data\n", "APP_DATA"),
        ("image: lab/k3s:${APP_TAG}\n", "APP_TAG"),
        ("image: 'lab/k3s:$APP_TAG'\n", "APP_TAG"),
    ],
)
def test_a_refusal_names_the_unset_variable(text, variable):
    assert f"uses ${variable}, which is not set" in refused(k3d(text))


def test_a_cache_of_every_registry():
    text = 'registries: {create: {image: "example.test/cache:1", proxy: {remoteURL: "*"}}}'
    record = Planned(k3d(text)).record
    local = registries.local_of(record)
    assert registries.proxy_environment(local) == {"REGISTRY_PROXY_REMOTEURL": "*"}
    assert registries.sources(record)["mirrors"]["*"] == {"endpoint": [f"http://{local['ip']}:5000"]}
    assert "default image caches one registry" in refused(k3d('registries: {create: {proxy: {remoteURL: "*"}}}'))


@pytest.mark.parametrize(
    ("engine", "options", "expected"),
    [
        (EngineFacts(), {}, [80, 82]),
        (EngineFacts(local=False, host="builder"), {}, [80, 82]),
        (EngineFacts(local=False), {}, []),
        (EngineFacts(rootless=True), {}, []),
        (EngineFacts(podman=True), {}, []),
        (EngineFacts(), {"ports": ["8080:80"]}, []),
    ],
)
def test_ports_without_an_address_also_listen_on_the_gateway(engine, options, expected):
    text = "subnet: 10.213.7.0/24\nports: [{port: '8080:80'}, {port: '127.0.0.1:8081:81'}, {port: '82'}]"
    published = balancer_layout.published(Planned(k3d(text), **options).record, engine)
    assert [port.container_port for port in published if port.address == "10.213.7.1"] == expected


@pytest.mark.parametrize(
    ("address", "podman", "warned"),
    [("", False, False), ("", True, True), ("127.0.0.1:", False, True), ("0.0.0.0:", True, False)],
)
def test_a_mirror_that_nodes_cannot_reach_is_named(address, podman, warned):
    given = {"mirrors": {"r.test": {"endpoint": "http://host.k3d.internal:8080"}}}
    record = Planned(k3d(f"ports: [{{port: '{address}8080:80'}}]"), registries=given).record
    assert bool(list(balancer_layout.unreachable_mirrors(record, EngineFacts(podman=podman), K3S.host_names))) is warned


def test_what_no_container_or_cluster_can_start_with():
    assert "above the hard limit" in refused(k3d("options: {runtime: {ulimits: [{name: core, soft: 2, hard: 1}]}}"))
    assert "of pods and Services, overlap" in refused(k3d(), k3s_config={"cluster-cidr": "10.43.0.0/17"})


@pytest.mark.parametrize(
    ("image", "old"),
    [
        ("docker.io/rancher/k3s:v1.21.7-k3s1", True),
        ("mirror.test:5000/k3s:v1.28.0-rc1-k3s2", True),
        ("kindest/node:v1.23.0@sha256:00", True),
        ("rancher/k3s:v1.29.0-k3s1", False),
        ("our/node:v1.2.0", False),
    ],
)
def test_only_an_official_tag_is_taken_for_a_version(image, old):
    assert bool(tag_problems(image, (1, 29))) is old


def test_a_taint_is_registered_once():
    labels_and_taints = LabelsAndTaints(taints={"a:NoSchedule": "ours"}, other_taints={"b:NoExecute": ""})
    assert settings.taint_flags(labels_and_taints, ["a=theirs:NoSchedule"]) == ["b:NoExecute"]
