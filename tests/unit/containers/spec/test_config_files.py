"""Reading a config as people save it."""

from __future__ import annotations

import json
import os
import time

import pytest
import yaml

from ansible_collections.evenkeel.kube.plugins.module_utils._containers.distributions.config_files.documents import (
    expanded,
)
from support import modules
from support.config_plans import Planned, k3d, kind, refused

SECRET = "very-hush-hush"  # noqa: S105 - made up
KIND = kind("""
kubeadmConfigPatches:
- |
  kind: KubeletConfiguration
  maxPods: 50
containerdConfigPatches:
- |
  [a]
  b = 1
nodes:
- role: control-plane
- {role: worker, labels: {a: b}}
- {role: worker, labels: {a: b}}
""")
K3D = k3d("""
agents: 2
files:
- destination: /a
  source: |
    two
    lines
env:
- {envVar: A=b, nodeFilters: ["agent:*"]}
""")
SAVED = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "comments": lambda text: f"# costs $5, in €, of $UNSET\n{text}# the end".encode(),
    "markers": lambda text: f"%YAML 1.1\n---\n{text}...\n".encode(),
    "empty documents": lambda text: f"---\n# nothing\n---\n{text}---\n".encode(),
    "json": lambda text: json.dumps(yaml.safe_load(text)).encode(),
    "json with tabs": lambda text: json.dumps(yaml.safe_load(text), indent="\t").encode(),
    "tabs between words": lambda text: (
        text.replace("apiVersion: ", "apiVersion:\t").replace("\n", "\t# a\n", 1).encode()
    ),
}


@pytest.mark.parametrize("text", [KIND, K3D], ids=["kind", "k3d"])
@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_same_however_it_is_saved(tmp_path, text, way):
    (tmp_path / "c.yaml").write_bytes(SAVED[way](text))
    planned = Planned("~/c.yaml")
    assert (planned.record, planned.named) == (Planned(text).record, "")


@pytest.mark.parametrize("text", [KIND, K3D], ids=["kind", "k3d"])
def test_a_mapping_gives_the_same_as_a_file(text):
    assert Planned(yaml.safe_load(text)).record == Planned(text).record


def test_anchors_and_merge_keys():
    text = KIND.replace("- {role: worker, labels: {a: b}}\n" * 2, "- &w {role: worker, labels: {a: b}}\n- {<<: *w}\n")
    assert "*w" in text
    assert Planned(text).record == Planned(KIND).record


@pytest.mark.parametrize(
    ("text", "result"),
    [("$A ${A}x $Ax", "1 1x "), ("a$ $", "a$ $"), ("$$A $1A ${} ${A", "A A  A"), ("${A:-2}", ""), ("$B", "$A")],
)
def test_variables_expand_as_in_go(text, result):
    assert expanded(text, lambda name: {"A": "1", "B": "$A"}.get(name, "")) == result


def test_variables_are_for_k3d_alone_and_one_that_is_not_set_is_named(monkeypatch):
    monkeypatch.setenv("COUNT", "3")
    text = k3d("servers: ${COUNT}\ntoken: a$NOT_SET")
    for given in (text, yaml.safe_load(text)):
        planned = Planned(given)
        assert (len(planned.nodes), planned.record.settings["control_plane"]["token"]) == (3, "a")
        assert "uses $NOT_SET, which is not set" in planned.named
    assert Planned(kind("runtimeConfig: {a: $COUNT}")).record.config.cluster["runtimeConfig"] == {"a": "$COUNT"}


def test_removing_needs_only_the_name_and_never_guesses_it():
    text = k3d("metadata: {name: mine}\nfiles: [{source: gone, destination: /a}]")
    assert Planned(text, name=None, state="absent").wanted.name == "mine"
    assert "Set name" in refused(k3d("metadata:\n  name: $NOT_SET"), name=None, state="absent")
    assert "unknown field nmae" in refused(kind("nmae: mine"), name=None, state="absent")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "has nothing in it"),
        (b"- a", "has no mapping"),
        (f"{KIND}---\n{KIND}".encode(), "has 2 documents"),
        (b"kind: Pod\napiVersion: v1", "has the apiVersion v1 and the kind Pod"),
        (b"kind: Cluster\napiVersion: [1]", "It must be kind Cluster of"),
        (kind("name: a\nname: b").encode(), "repeats a key at line 4"),
        (kind("nodes:\n\t- a").encode(), "is not valid YAML at line 4"),
        (kind("nodes:\n\t- a").encode(), "Line 4 has a tab"),
        (kind("name:\xa0a\nnodes: []").encode(), "Line 3 has a no-break space"),
        (kind("name: \x01").encode(), "is not valid YAML at line 3"),
        (kind("name: !!python/name:os.system").encode(), "is not valid YAML"),
        (kind("name: !!set {a}").encode(), "does not give a plain value"),
        (kind("# é").encode("latin-1"), "Save it as UTF-8"),
        (b"#" * (2 << 20), "larger than 1 MiB"),
        (b"a: &a [*a]", "an alias holds itself"),
        (b"[" * 900, "nested more than 60 deep"),
        (b"0: &0 [x]\n" + b"".join(b"%d: &%d [%s]\n" % (n + 1, n + 1, b"*%d," % n * 9) for n in range(20)), "expands"),
        (
            b"0: &0 {a: b}\n" + b"".join(b"%d: &%d {<<: [*%d, *%d]}\n" % (n + 1, n + 1, n, n) for n in range(25)),
            "expands",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused_at_once_with_the_cause(tmp_path, content, words):
    (tmp_path / "c.yaml").write_bytes(content)
    began = time.process_time()
    assert words in refused("~/c.yaml")
    assert time.process_time() - began < 5


def test_what_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "pipe is not a file" in refused("~/pipe")
    assert "gone.yaml does not exist" in refused("gone.yaml")
    assert "config must be the path" in refused(["a"])
    assert "is for a kind cluster, not a k3s one" in refused(KIND, distribution="k3s")


@pytest.mark.parametrize(
    "given",
    [
        k3d(f"token: {SECRET}: b"),
        k3d(f"token: [{SECRET}]"),
        k3d(f"env: [{{envVar: {SECRET}}}]"),
        k3d(f"env: [{{A={SECRET}}}]"),
        k3d(f"options: {{k3s: {{extraArgs: [{{arg: {SECRET}}}]}}}}"),
        k3d(f"options: {{k3s: {{extraArgs: [{{arg: '--datastore-endpoint={SECRET}'}}]}}}}"),
        kind(f"containerdConfigPatches: ['password = {SECRET}']"),
        # Valid, so it gets as far as the engine, which is not there.
        {"apiVersion": "k3d.io/v1alpha5", "kind": "Simple", "token": SECRET, "env": [{"envVar": f"A={SECRET}"}]},
    ],
)
def test_the_module_quotes_no_secret(given):
    result = modules.fail("cluster", config=given)
    assert result["problems"]
    assert SECRET not in json.dumps(result)


def test_secrets_in_patches_are_known():
    registry = f'[plugins.cri.registry.configs."r".auth]\nusername = "me"\npassword = "{SECRET}"'
    planned = Planned(kind(f"containerdConfigPatches: [{json.dumps(registry)}]"))
    assert planned.job.secrets == {SECRET}
