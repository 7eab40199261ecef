"""Whatever a file holds, it is read as it was meant or refused with a message."""

from __future__ import annotations

import json
import re
import tempfile
from pathlib import Path

import pytest
import tomlkit
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.config_files import documents
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.config_files.documents import (
    expanded,
)
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.kind import containerd
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.engine import balancer
from ansible_collections.evenkeel.kube.plugins.module_utils._containers.model.record import parse_record
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.distributions.k3s.controller.settings import mapping
from ansible_collections.evenkeel.kube.plugins.module_utils._hosts.model.record import parse_host_record
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.corefile import parse_corefile
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import file as kubeconfig_file
from support import image_archives as images
from support import snapshot_archives as snapshots
from support.config_plans import Planned, kind
from support.corefiles import K3S, OLD_K3S, SAVED
from support.paths import DATA
from support.strategies import TEXT, VALUE, accepted, altered, spoiled

KIND = yaml.safe_load("""
kind: Cluster
apiVersion: kind.x-k8s.io/v1alpha4
featureGates: {A: true}
runtimeConfig: {api/all: "true"}
networking: {ipFamily: dual, podSubnet: "10.1.0.0/16,fd00::/56", apiServerAddress: 127.0.0.1, dnsSearch: [a.test]}
kubeadmConfigPatches: ["{kind: ClusterConfiguration, apiServer: {extraArgs: {v: 2}, certSANs: [a]}}"]
kubeadmConfigPatchesJSON6902:
- {version: v1beta3, group: kubeadm.k8s.io, kind: InitConfiguration, patch: "[{op: add, path: /a, value: [a]}]"}
containerdConfigPatches: ['plugins."io.containerd.grpc.v1.cri".registry.mirrors.a.endpoint = ["b"]']
containerdConfigPatchesJSON6902: ["[{op: copy, from: /version, path: /a}]"]
nodes:
- image: node:v1.31.4
  labels: {a: b}
  extraMounts: [{hostPath: a, containerPath: /a, propagation: None}]
  extraPortMappings: [{containerPort: 80, hostPort: 80, listenAddress: "::1", protocol: TCP}]
""")
K3D = yaml.safe_load("""
kind: Simple
apiVersion: k3d.io/v1alpha5
agents: 1
kubeAPI: {host: a.test, hostIP: 127.0.0.1, hostPort: "6550"}
network: mine
volumes: [{volume: "/a:k3s-storage/b:ro"}]
ports: [{port: "127.0.0.1:80-81:90-91/tcp", nodeFilters: ["agent:0:proxy"]}]
env: [{envVar: A=b}]
files: [{source: "a\\nb", destination: /a}]
hostAliases: [{ip: 192.0.2.1, hostnames: [a.test]}]
registries: {create: {name: reg, hostPort: "5001"}, config: "mirrors:\\n  a.test: {endpoint: [b.test]}"}
options:
  k3d: {timeout: 20m, loadbalancer: {configOverrides: [settings.workerConnections=9]}}
  k3s: {extraArgs: [{arg: --cluster-cidr=10.9.0.0/16, nodeFilters: ["server:0"]}], nodeLabels: [{label: a=b}]}
  runtime: {gpuRequest: all, agentsMemory: 1g, labels: [{label: a=b}], ulimits: [{name: nofile, soft: 1, hard: 2}]}
""")
RECORDS = st.dictionaries(
    st.sampled_from(["test", "db.test", "a.db.test", "other.test", "import", "_x.y"]),
    st.lists(st.ip_addresses().map(str), min_size=1, max_size=2, unique=True).map(lambda found: tuple(sorted(found))),
    min_size=1,
)
WORD = st.sampled_from(["errors", "a.test", "{$A}", '"}"', '"a { b"', '"# c"', r'"\" }"'])


def structure(text):
    """Without the records."""
    blocks = parse_corefile(text).blocks
    return [(block.keys, [line for line in block.directives if line.name != "template"]) for block in blocks]


@given(spoiled(*SAVED.values(), K3S, OLD_K3S), RECORDS)
def test_records_go_into_any_corefile_and_leave_no_trace(text, records):
    if written := accepted(DnsConfig(text).with_records, records):
        assert written.records == records
        assert structure(written.corefile) == structure(text)
        assert written.with_records({}) == DnsConfig(text)


@given(st.lists(st.lists(st.lists(WORD, min_size=1, max_size=3), max_size=3), max_size=3), st.sampled_from("\n\r"))
def test_quotes_and_comments_hide_braces_in_a_corefile(blocks, before_end):
    end = f" # }} {before_end}\n"
    text = "".join(
        f"z{number}:53 {{{end}{''.join(' '.join(line) + end for line in lines)}}}{end}"
        for number, lines in enumerate(blocks)
    )
    found = [(block.zones, [len(line.words) for line in block.directives]) for block in parse_corefile(text).blocks]
    assert found == [([f"z{number}"], list(map(len, lines))) for number, lines in enumerate(blocks)]


@pytest.mark.parametrize("valid", [KIND, K3D], ids=["kind", "k3d"])
def test_the_configs_that_get_altered_are_valid(valid):
    assert Planned(valid).record.ports


@given(altered(KIND))
def test_kind_configs(config):
    if planned := accepted(Planned, config):
        assert parse_record(planned.record.to_json()) == planned.record
        assert planned.documents()["InitConfiguration"]["nodeRegistration"]["name"] == planned.nodes[0]
        toml = accepted(containerd.patched, "version = 2", planned.record.config.cluster)
        assert toml is None or "version" in tomlkit.parse(toml)


@given(altered(K3D))
@example({**K3D, "registries": {"config": "~nobody-here/a"}})
@example({**K3D, "registries": {"config": "a" * 5000}})
@example({**K3D, "options": {"runtime": {"gpuRequest": "a" * 200_000}}})
def test_k3d_configs(config):
    if planned := accepted(Planned, config):
        assert parse_record(planned.record.to_json()) == planned.record
        assert re.fullmatch(r"global\n(  .*\n)+defaults\n(  .*\n|listen port-\d+\n)+", balancer.render(planned.record))


@given(TEXT)
@example("a\x85b")
@example("\x7f")
def test_text_in_a_config_reaches_kubeadm_as_it_was_given(text):
    patch = yaml.safe_dump({"kind": "KubeletConfiguration", "providerID": text})
    found = Planned(
        {**yaml.safe_load(kind()), "runtimeConfig": {"a": text}, "kubeadmConfigPatches": [patch]}
    ).documents()
    assert found["KubeletConfiguration"]["providerID"] == text
    assert found["ClusterConfiguration"]["apiServer"]["extraArgs"] == [{"name": "runtime-config", "value": f"a={text}"}]


@given(spoiled("a: &b [1.5, {c: !!int 0x1}]\n<<: {d: *b}\n? e\n: |\n  f\n", 'a: "\\U0001F642 \\ud83d\\ude42"'))
@example('a: "\\ud83d"')
@example('a: "\\UFFFFFFFF"')
@example("a: !!int ''")
@example("a: .nan")
def test_yaml_gives_values_that_can_be_stored(text):
    found = accepted(documents.load, text, "It", typed=True)
    assert json.loads(json.dumps(found, ensure_ascii=False).encode()) == found
    assert isinstance(accepted(mapping, text, "It") or {}, dict)


@given(TEXT, TEXT)
def test_the_value_of_a_variable_is_not_expanded_again(around, value):
    around = around.replace("$", "")
    assert expanded(f"{around}${{A}}{around}", {"A": value}.get) == around + value + around


@given(spoiled((DATA / "kubeconfig.yaml").read_text()))
def test_kubeconfigs(text):
    if config := accepted(kubeconfig_file.parse, text.encode(), "It"):
        assert all(isinstance(entry, dict) for section in kubeconfig_file.SECTIONS for entry in config[section])


@pytest.mark.parametrize(("parse", "name"), [(parse_record, "record"), (parse_host_record, "host-record")])
@given(data=st.data())
def test_stored_records(parse, name, data):
    text = json.dumps(data.draw(altered(json.loads((DATA / f"{name}-format-1.json").read_text())) | VALUE))
    if record := accepted(parse, text):
        assert parse(record.to_json()) is not None


@given(data=st.data())
def test_a_snapshot_unpacks_below_its_folder_or_not_at_all(data):
    def edit(manifest, members):
        names = list(manifest["files"])
        new = data.draw(altered(manifest))
        manifest.clear()
        manifest.update(new)
        # A file that the manifest now calls otherwise is there under that name.
        if isinstance(new.get("files"), dict):
            for old, name in zip(sorted({*names} - {*new["files"]}), sorted({*new["files"]} - {*names})):
                members[name] = members.pop(old)

    with tempfile.TemporaryDirectory() as name:
        path, into = Path(name, "archive"), Path(name, "a/b")
        path.write_bytes((DATA / "snapshot-format-1.tar.gz").read_bytes())
        snapshots.repack(path, edit)
        snapshot = accepted(snapshots.read, path, into)
        files = [file for file in Path(name).rglob("*") if file.is_file() and file != path]
        sizes = {str(file.relative_to(into)): file.stat().st_size for file in files}
        assert snapshot is None or snapshot.sizes == sizes


@st.composite
def image_archives(draw):
    """In either format, with one document altered."""
    layout = images.Layout()
    index = layout.blob("index.v1+json", {"manifests": [layout.image(b"layer")]})
    files = draw(st.sampled_from([images.legacy(), layout.listing(("app:1", index))]))
    name = draw(st.sampled_from([name for name, content in files.items() if content[:2] in (b'{"', b"[{")]))
    return {**files, name: json.dumps(draw(altered(json.loads(files[name])) | VALUE)).encode()}


def listing(digest, content):
    entry = {"mediaType": "", "digest": digest, "size": 0}
    return images.Layout({f"blobs/sha256/{digest[7:]}": content}).listing(("app:1", entry))


@given(image_archives())
@example(listing("sha256:a", b'{"manifests": [{"digest": "sha256:a"}]}'))
@example(listing("sha256:a", images.config(b"")))
@example({**images.legacy(), "c.json": b'{"rootfs": null}'})
@example({**images.legacy(), "c.json": b"[" * 100_000})
def test_a_node_gets_a_whole_image_or_none(files):
    with tempfile.TemporaryDirectory() as folder:
        path = images.packed(Path(folder), files)
        found = accepted(images.listed, path)
        received = accepted(images.delivered, path, {"node": found}) if found else None
    if received:
        index, blobs = received["node"]
        assert set(index) == {name for image in found for name in image.names}
        assert set(index.values()) <= set(blobs)
