"""Kubeconfig files as people save them."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError, RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries
from support.kubeconfigs import DEMO, KEYS, SAVED, WORK, load, remove, write


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


def test_a_private_file_comes_and_goes(tmp_path):
    path = Path(entries.private_path("demo"))
    write(path, merge=False)
    assert path == tmp_path / ".kube/evenkeel/demo.yaml"
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    cluster = {
        "server": "https://127.0.0.1:20001",
        "certificate-authority-data": "Q0E=",
        "extensions": [{"name": "evenkeel.kube", "extension": {"engine": "unix:///engine.sock"}}],
    }
    assert load(path) == {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "kind-demo", "cluster": cluster}],
        "users": [{"name": "kind-demo", "user": KEYS.user}],
        "contexts": [{"name": "kind-demo", "context": {"cluster": "kind-demo", "user": "kind-demo"}}],
        "current-context": "kind-demo",
    }
    remove(path)
    assert list(path.parent.iterdir()) == []


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_merging_and_removing_keep_everything_else(path, content):
    path.write_bytes(content)
    assert not entries.holds(str(path), DEMO)
    write(path)
    assert entries.holds(str(path), DEMO)
    assert entries.is_current(str(path), DEMO, KEYS)
    remove(path)
    assert load(path) == {**yaml.safe_load(WORK), "current-context": ""}


@pytest.mark.parametrize(
    "value",
    [
        '"y"',
        '"1e3"',
        '"012345678901"',
        '"0o17"',
        "2031-01-02T03:04:05Z",
        "12:30",
        "1.30",
        "0755",
        "2031-13-45",
        "no",
        "=",
    ],
)
def test_other_entries_keep_spellings_that_kubectl_and_pyyaml_read_differently(path, value):
    path.write_text(WORK.replace("team", value), encoding="utf-8")
    write(path)
    assert f"    namespace: {value}\n" in path.read_text(encoding="utf-8")


def test_text_in_json_stays_the_same_text(path):
    config = {"kind": "Config", "preferences": {"a": "y", "b": "\U0001f600", "c": True}}
    path.write_text(json.dumps(config, ensure_ascii=False), encoding="utf-8")
    write(path)
    assert '"a": "y"' in path.read_text(encoding="utf-8")
    assert load(path)["preferences"] == {"a": "y", "b": "\U0001f600", "c": True}


def test_a_clusters_own_credentials_are_copied(path):
    write(path)
    credentials = entries.parse_credentials(path.read_bytes())
    assert credentials == KEYS
    entries.write(str(path), DEMO, credentials, Deadline(10))
    assert load(path)["users"][0]["user"] == KEYS.user
    with pytest.raises(KubeError, match="lacks its certificate authority"):
        entries.parse_credentials(SAVED["plain"])


@pytest.mark.parametrize(
    "content", ["", "\n# nothing yet\n", "apiVersion: v1\nkind: Config\nclusters: null\nusers:\ncontexts: []\n"]
)
def test_an_empty_file_is_free(path, content):
    path.write_text(content)
    write(path, merge=False)
    assert [entry["name"] for entry in load(path)["clusters"]] == ["kind-demo"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (WORK.replace("not-a-real-token", "not-a-real-token: ["), "not valid YAML at line 19"),
        (f"{WORK}---\n{WORK}", "holds 2 YAML documents"),
        ("kind: Pod\n", "not a kubeconfig"),
        ("clusters: {a: b}\n", "not a kubeconfig"),
        (WORK + WORK.replace("work", "home"), "repeats a key at line 20"),
        ("clusters: [{name: kind-demo, cluster: text}]\n", "not a kubeconfig"),
        ("clusters: [{name: kind-demo, cluster: {extensions: [text]}}]\n", "not a kubeconfig"),
        ("clusters: []\ncontexts: [{name: kind-demo, context: [a]}]\n", "not a kubeconfig"),
        ("clusters: [{name: kind-demo, cluster: {server: 'https://[::1'}}]\n", "holds another cluster"),
        ("users: [{name: kind-demo, user: 1}]\nkind: Config\n", "not a kubeconfig"),
    ],
    ids=lambda text: text[-24:],
)
def test_a_file_that_is_not_understood_is_neither_touched_nor_quoted(path, content, reason):
    path.write_text(content, encoding="utf-8")
    with pytest.raises(RefusalError, match=reason) as caught:
        write(path)
    assert "not-a-real-token" not in str(caught.value)
    assert path.read_text(encoding="utf-8") == content


def test_another_clusters_file_needs_merge(path):
    path.write_bytes(SAVED["plain"])
    with pytest.raises(RefusalError, match=r"belongs to another cluster \(work\)"):
        write(path, merge=False)


def test_a_namesake_on_another_engine_is_not_ours(path):
    write(path, replace(DEMO, engine="tcp://builder:2376"))
    assert not entries.holds(str(path), DEMO)
    with pytest.raises(RefusalError, match="another cluster named kind-demo, on tcp://builder:2376"):
        write(path)


@pytest.mark.parametrize(("server", "ours"), [("https://0.0.0.0:20001", True), ("https://0.0.0.0:20002", False)])
def test_the_wildcard_address_that_kind_and_k3d_write_is_loopback(path, server, ours):
    write(path)
    config = load(path)
    config["clusters"][0]["cluster"] = {"server": server, "certificate-authority-data": KEYS.ca}
    path.write_text(yaml.safe_dump(config))
    assert (entries.holds(str(path), DEMO), entries.is_current(str(path), DEMO, KEYS)) == (ours, ours)


def test_rewriting_keeps_the_users_namespace_and_current_context(path):
    path.write_bytes(SAVED["plain"])
    write(path)
    config = load(path)
    config["current-context"], config["contexts"][1]["context"]["namespace"] = "work", "mine"
    path.write_text(yaml.safe_dump(config))
    moved = replace(DEMO, server="https://127.0.0.1:20002")
    assert not entries.is_current(str(path), moved, KEYS)
    write(path, moved)
    assert entries.is_current(str(path), moved, KEYS)
    assert (load(path)["current-context"], load(path)["contexts"]) == ("work", config["contexts"])


def test_a_link_stays_a_link(path, tmp_path):
    (tmp_path / "real").write_bytes(SAVED["plain"])
    path.symlink_to("real")
    write(path)
    assert path.is_symlink()
    assert len(load(tmp_path / "real")["clusters"]) == 2


def test_writers_at_the_same_moment_lose_nothing(path):
    names = [f"kind-{number}" for number in range(6)]
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda name: write(path, replace(DEMO, context=name, user=name)), names))
    assert sorted(entry["name"] for entry in load(path)["users"]) == names


@pytest.mark.parametrize("linked", [False, True])
def test_kubectls_lock_is_respected(path, tmp_path, linked):
    if linked:
        path.symlink_to("real")
    (tmp_path / "config.lock").touch()
    with pytest.raises(DeadlineError, match=r"config\.lock exists"):
        write(path, seconds=0.2)
    assert not path.exists()


@pytest.mark.parametrize(("place", "reason"), [(".", "Is a directory"), ("file/config", "Not a directory")])
def test_a_path_that_cannot_be_a_file(tmp_path, place, reason):
    (tmp_path / "file").touch()
    with pytest.raises(RefusalError, match=reason):
        write(tmp_path / place)


def test_the_file_to_merge_into_is_the_one_kubectl_would_write(tmp_path, monkeypatch):
    assert entries.kubectl_paths() == [f"{tmp_path}/.kube/config"]
    monkeypatch.setenv("KUBECONFIG", f":{tmp_path}/a:{tmp_path}/b:{tmp_path}/c:")
    assert entries.kubectl_paths() == [f"{tmp_path}/c"]
    (tmp_path / "b").touch()
    assert entries.kubectl_paths() == [f"{tmp_path}/b"]
