"""Manifests as users save and type them."""

from __future__ import annotations

import json

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._kube.manifests.sources import read

TEXT = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  80: é 🙂\n  day: 2027-01-02\n"
OBJECT = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "a"},
    "data": {"80": "é 🙂", "day": "2027-01-02"},
}


@pytest.mark.parametrize(
    "content",
    [
        TEXT.encode(),
        TEXT.replace("\n", "\r\n").encode("utf-8-sig"),
        TEXT.encode("utf-16"),
        f"---\n# nothing\n---\n{TEXT}---\n".encode(),
        json.dumps(OBJECT, indent="\t").encode(),
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [OBJECT]}).encode("utf-8-sig"),
    ],
    ids=["plain", "Windows", "UTF-16", "empty documents", "JSON", "a List"],
)
def test_a_file_gives_its_object(tmp_path, content):
    (tmp_path / "a.yaml").write_bytes(content)
    assert read([str(tmp_path / "a.yaml")]) == (OBJECT,)


def test_text_mappings_and_folders_agree_and_a_repeated_object_counts_once(tmp_path):
    for name, text in (("deep/a.YML", TEXT), (".git/b.yaml", "- ["), ("README.md", "- [")):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert read([str(tmp_path)]) == read([TEXT, OBJECT, [OBJECT], json.dumps(OBJECT)]) == (OBJECT,)


def test_a_secrets_text_becomes_data_so_that_a_key_can_be_taken_out_again():
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"one": "MQ==", "two": "MA=="}}
    assert read([{**secret, "stringData": {"two": "2"}}]) == ({**secret, "data": {"one": "MQ==", "two": "Mg=="}},)


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        (["/no/such.yaml"], "/no/such.yaml does not exist"),
        (["https://example.test/a.yaml"], "is a URL"),
        ([TEXT, None], "Entry 2 of manifests is not a path"),
        (["---\n# nothing was exported\n"], "Entry 1 of manifests has no object"),
        (["a: b\nc: d"], "without apiVersion and kind"),
        ([TEXT.replace("name: a", "name: 1")], "metadata.name is missing or is not text"),
        ([TEXT.replace("  name", "\tname")], "line 4"),
        ([TEXT, TEXT.replace("name: a", "name: a\n  namespace: default")], "entry 1 of manifests has another"),
    ],
)
def test_a_mistake_is_named(entries, said):
    with pytest.raises(KubeError, match=said):
        read(entries)


@pytest.mark.parametrize(("name", "said"), [("kustomization.yaml", "for Kustomize"), ("a.txt", "has no file that")])
def test_a_folder_that_kubectl_would_not_apply_is_refused(tmp_path, name, said):
    (tmp_path / name).write_text(TEXT)
    with pytest.raises(KubeError, match=said):
        read([str(tmp_path)])
