"""What is within the limits of docs/limits.md works, and what is beyond them is refused before it takes long."""

from __future__ import annotations

import gzip
import json
import tarfile
import time
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._archives import image_archives
from ansible_collections.evenkeel.kube.plugins.module_utils._core import yaml_reader
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.checks import Checks
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.corefile import parse_corefile
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.dns.records import DnsConfig
from support import image_archives as images
from support import snapshot_archives as snapshots
from support.config_plans import Planned, k3d, kind, refused
from support.corefiles import K3S, KUBEADM, OLD_K3S
from support.inventories import variables_of
from support.snapshot_archives import folder, path  # noqa: F401 - fixtures

COREFILES = pytest.mark.parametrize("text", [KUBEADM, K3S, OLD_K3S], ids=["inline", "override", "server"])
BOMB = "{0: &0 [x], " + "".join(f"{n + 1}: &{n + 1} [{f'*{n},' * 8}], " for n in range(5)) + "kind: A}"


@contextmanager
def quickly():
    began = time.process_time()
    yield
    assert time.process_time() - began < 5


def records(count, length=40):
    return {
        f"{n}.".ljust(length // 2, "a") + ".b".ljust(length // 2, "b"): (f"10.0.{n // 250}.{n % 250}",)
        for n in range(count)
    }


@COREFILES
@pytest.mark.parametrize(("count", "length"), [(1000, 100), (2000, 40)])
def test_records_up_to_the_limit_fit_and_are_read_once(text, count, length):
    wanted = records(count, length)
    with quickly():
        config = DnsConfig(text).with_records(wanted)
        assert all(config.records[name] == wanted[name] for name in wanted)


@COREFILES
def test_records_that_a_config_map_cannot_hold_are_refused(text):
    with pytest.raises(KubeError, match="2001 names are too many"):
        DnsConfig(text).with_records(records(2001, 12))
    with pytest.raises(KubeError, match=r"would take \d+ KiB, and the API takes 1024"):
        DnsConfig(text).with_records(records(2000, 100))


def test_a_thousand_records_are_proven_by_a_node_that_is_slow_to_ask():
    wanted, asked = records(1000), []
    pod = {"metadata": {"name": "a"}, "spec": {"nodeName": "n"}}
    pod["status"] = {"podIP": "192.0.2.1", "conditions": [{"type": "Ready", "status": "True"}]}

    def lookup(_server, names, _deadline):
        if len(names) > 100:
            raise DeadlineError("no answer")
        asked.extend(names)
        # The last one is new, and is served from the second time that it is asked for.
        return {name: set(wanted[name] if len(asked) != len(wanted) else ()) for name in names}

    Checks(Mock(**{"pods.return_value": [pod]}), lookup, on_node=True).await_pods(wanted, {}, Deadline(5))
    assert set(asked) == set(wanted)
    assert len(wanted) < len(asked) < len(wanted) + 100


def test_snippets_that_all_import_each_other():
    imports = "".join(f"import s{n}\n" for n in range(9))
    text = "".join(f"(s{n}) {{\n{imports}log {n}\n}}\n" for n in range(9)) + ". {\nimport s0\n}\n"
    with quickly():
        assert sorted(parse_corefile(text).blocks[0].arguments("log")) == list("012345678")


def test_the_largest_cluster_can_be_described_node_by_node():
    worker = "- {role: worker, extraMounts: [{hostPath: /a, containerPath: /a}], kubeadmConfigPatches: ['kind: A']}\n"
    assert len(Planned(kind("nodes:\n" + "-\n" * 9 + worker * 400)).nodes) == 409


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (kind("nodes:\n" + "-\n" * 10_000), "10000 entries are too many: at most 409"),
        (kind(f"kubeadmConfigPatches: [&a '{BOMB}'{', *a' * 100}]"), "expands to more than 100000 values"),
        (k3d("ports: [&a {port: '1-500'}" + ", *a" * 100 + "]"), "500 can be published"),
        (k3d("agents: 400\nvolumes: [&a {volume: '/a:/a', nodeFilters: ['agent:1-']}" + ", *a" * 5000 + "]"), "mounts"),
        (k3d(f"env: [{{envVar: A=b, nodeFilters: ['{'[' * 150_000}']}}]"), "is not such as all"),
        (k3d("servers: " + "${a" * 100_000), "servers must be a whole number"),
    ],
    ids=["nodes", "aliases of patches", "ports", "mounts", "filter", "variables"],
)
def test_a_config_beyond_a_limit(text, said):
    with quickly():
        assert said in refused(text)


def test_too_many_values_are_not_read_to_the_end(monkeypatch):
    monkeypatch.setattr(yaml_reader, "_MOST_VALUES", 1000)
    with quickly():
        assert "more than 1000 values" in refused(kind("a: [" + "a," * 400_000 + "]"))


def test_many_mounts():
    listed = [f"/a:/b{number}" for number in range(10_001)]
    with quickly():
        assert len(Planned(kind(), mounts=listed[1:]).record.mounts) == 10_000
        assert "At most 10000 mounts" in refused(kind(), mounts=listed)


@pytest.mark.parametrize("text", ["- " * 2000 + "a", 'a: "\\UFFFFFFFF"'], ids=["depth", "escape"])
def test_yaml_in_a_roles_variable(text):
    said = ("k3s_registries is nested more than 200 deep", "k3s_registries is not valid YAML")
    assert variables_of(registries=text).error.startswith(said)


def resized(size):
    return lambda manifest, _members: manifest["files"]["etcd.db"].update(size=size)


def renamed(name):
    def edit(manifest, members):
        manifest["files"][name], members[name] = manifest["files"].pop("etcd.db"), members.pop("etcd.db")

    return edit


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (resized(1 << 40), "more than 256 GiB"),
        (resized(-1), "a size below zero"),
        (resized(float("inf")), "not a snapshot"),
        (renamed("a/" * 1500 + "a"), "a path of more than 255 characters"),
        (lambda manifest, _members: manifest.update(nonce="a" * (1 << 20)), "manifest is larger than 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_snapshot_beyond_a_limit_is_not_unpacked(path, tmp_path, edit, said):  # noqa: F811
    snapshots.repack(path, edit)
    with pytest.raises(KubeError, match=said):
        snapshots.read(path, tmp_path / "in")
    assert not (tmp_path / "in").exists()


def header(name, size, sort=tarfile.REGTYPE):
    entry = tarfile.TarInfo(name)
    entry.size, entry.type = size, sort
    return entry.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    "headers",
    [
        header("a", 1 << 40, tarfile.XHDTYPE),
        header("a", 1 << 40, tarfile.GNUTYPE_LONGNAME),
        header("a", 0, tarfile.GNUTYPE_LONGNAME) * 2000,
        header("a", -512),
    ],
    ids=["pax", "long name", "chain", "backwards"],
)
@pytest.mark.parametrize("read", [snapshots.read, images.listed], ids=["snapshot", "images"])
def test_a_header_that_would_fill_the_memory_or_never_end(path, headers, read):  # noqa: F811
    with tarfile.open(path) as archive:
        end = archive.getmembers()[1].offset
    path.write_bytes(gzip.compress(gzip.decompress(path.read_bytes())[:end] + headers + bytes(10240)))
    with quickly(), pytest.raises(KubeError, match="an entry's header is larger than 64 KiB, or damaged"):
        read(path)


@pytest.mark.parametrize(("limit", "said"), [("_MOST_ENTRIES", "more than 30 entries"), ("_MOST_KEPT", "of JSON")])
def test_an_archive_of_images_with_too_much_to_remember(tmp_path, monkeypatch, limit, said):
    archive = images.packed(tmp_path, {**images.legacy(), **{str(n): json.dumps([n]).encode() for n in range(30)}})
    assert images.listed(archive)
    monkeypatch.setattr(image_archives, limit, 30)
    with pytest.raises(KubeError, match=said):
        images.listed(archive)
