"""Merging into a kubeconfig leaves what is not the cluster's as it was."""

from __future__ import annotations

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
import yaml
from hypothesis import given

from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import RefusalError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.kubeconfig import entries, file
from support.kubeconfigs import DEMO, KEYS, SAVED, WORK, load, remove, write
from support.strategies import accepted, spoiled

COMMENTED = """\
# My clusters
apiVersion: v1
kind: Config
current-context: work  # the usual one

clusters:
  # Ask Ann for access
  - name: work
    cluster: {server: "https://work.example:6443/#top"}  # behind the VPN

# Who I am
users:
  - name: zoë
    user:
      token: |
        # not a comment
contexts:
  -
    name: work
    context: &work
      cluster: work
      user: zoë
  # - name: retired
"""
THEIRS = {
    "context": WORK.replace("  name: work\ncurrent", "  name: kind-demo\ncurrent"),
    "user": WORK.replace("zoë", "kind-demo"),
    "unused user": WORK + "- name: kind-demo\n  user: {token: theirs}\n",
    "cluster behind a tunnel": WORK.replace("work.example", "127.0.0.1").replace(": work", ": kind-demo"),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config"


@pytest.mark.parametrize("text", THEIRS.values(), ids=THEIRS)
def test_another_clusters_entry_of_the_same_name_is_never_overwritten(path, text):
    path.write_bytes(text.encode())
    with pytest.raises(RefusalError, match="named kind-demo"):
        entries.check_writable(str(path), DEMO, None, merge=True)
    with pytest.raises(RefusalError, match="named kind-demo"):
        entries.write(str(path), DEMO, KEYS, Deadline(10))
    assert path.read_bytes() == text.encode()


def test_an_entry_in_a_later_file_of_kubectls_is_not_hidden(path, tmp_path, monkeypatch):
    path.touch()
    (tmp_path / "later").write_bytes(THEIRS["user"].encode())
    monkeypatch.setenv("KUBECONFIG", f"{path}:{tmp_path}/later")
    with pytest.raises(RefusalError, match="later holds a user named kind-demo"):
        write(path)


def test_removal_keeps_a_context_and_a_user_that_another_cluster_has_taken_over(path):
    path.write_bytes(WORK.encode())
    write(path)
    path.write_bytes(path.read_bytes().replace(b"cluster: kind-demo", b"cluster: work"))
    before = load(path)
    assert not entries.is_current(str(path), DEMO, KEYS)
    remove(path)
    assert load(path) == {**before, "clusters": before["clusters"][:1]}


def test_a_second_way_to_the_same_cluster_may_share_its_user(path):
    write(path)
    config = load(path)
    tunnel = {"server": "https://127.0.0.1:9", "certificate-authority-data": KEYS.ca}
    config["clusters"].append({"name": "tunnel", "cluster": tunnel})
    config["contexts"].append({"name": "tunnel", "context": {"cluster": "tunnel", "user": "kind-demo"}})
    path.write_text(yaml.safe_dump(config))
    entries.write(str(path), DEMO, replace(KEYS, user={"token": "new"}), Deadline(10))
    assert load(path)["users"] == [{"name": "kind-demo", "user": {"token": "new"}}]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_only_the_clusters_own_lines_change(path, line_end):
    original = COMMENTED.replace("\n", line_end).encode()
    path.write_bytes(original)
    for identity in (DEMO, replace(DEMO, server="https://127.0.0.1:20002")):
        entries.write(str(path), identity, KEYS, Deadline(10), switch=False)
        assert entries.is_current(str(path), identity, KEYS)
        assert f"{line_end * 2}# Who I am{line_end}users:".encode() in path.read_bytes()
    remove(path)
    assert path.read_bytes() == original


def test_a_comment_stays_beside_the_current_context(path):
    path.write_bytes(COMMENTED.encode())
    write(path)
    assert b"\ncurrent-context: kind-demo  # the usual one\n" in path.read_bytes()


@pytest.mark.parametrize(
    "text",
    [
        "# one\n# two",
        "# one\n---\n# two\n",
        "kind: Config\nclusters: []  # one\nusers:  # two\n",
        "kind: Config  # one\nclusters: [  # two\n  {name: work, cluster: {server: a}}]",
        "# one\n{kind: Config,  # two\n clusters: []}\n",
        "# one\nkind: Config\ncurrent-context: &a work  # two\ncontexts:\n- name: *a\n",
        "  kind: Config  # one\n  clusters:\n  - name: work  # two\n...\n",
    ],
)
def test_comments_outlast_the_cluster_in_any_layout(path, text):
    path.write_text(text)
    write(path)
    assert entries.is_current(str(path), DEMO, KEYS)
    remove(path)
    assert [path.read_text().count(word) for word in ("# one", "# two", "kind-demo")] == [1, 1, 0]


def test_comments_in_and_after_the_clusters_entries_stay(path):
    path.write_bytes(SAVED["plain"])
    write(path)
    path.write_bytes(path.read_bytes().replace(b":20001\n", b":20001 # one\n    # two\n") + b"# three\n")
    write(path, replace(DEMO, server="https://127.0.0.1:20002"))
    remove(path)
    assert [path.read_bytes().count(word) for word in (b"# one", b"# two", b"# three")] == [1, 1, 1]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o400])
@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_mode_owner_and_links_stay(path, tmp_path, mode, link):
    real = tmp_path / "real"
    real.write_bytes(SAVED["plain"])
    if os.geteuid() == 0:
        os.chown(real, 1234, 5678)
    elif link is os.link and mode == 0o400:
        pytest.skip("only root can write to it")
    real.chmod(mode)
    link(real, path)
    before = real.stat()
    for change, clusters in ((write, 2), (remove, 1)):
        change(path)
        after = real.stat()
        assert (after.st_mode, after.st_uid, after.st_gid) == (before.st_mode, before.st_uid, before.st_gid)
        assert path.samefile(real)
        assert len(load(real)["clusters"]) == clusters


@given(spoiled(COMMENTED, WORK))
def test_any_file_is_refused_or_keeps_its_entries(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "config")
        path.write_bytes(text.encode())
        if before := accepted(file.load, str(path)):
            write(path)
            assert entries.is_current(str(path), DEMO, KEYS)
            remove(path)
            after = file.load(str(path))
            assert all(after[section] == before[section] for section in file.SECTIONS)


def test_a_file_of_another_owner_is_written_in_place(path, monkeypatch):
    def refuse(*_arguments):
        raise PermissionError(1, "Operation not permitted")

    path.write_bytes(SAVED["plain"])
    inode = path.stat().st_ino
    monkeypatch.setattr(os, "chown", refuse)
    write(path)
    assert (path.stat().st_ino, DEMO.server.encode() in path.read_bytes()) == (inode, True)
