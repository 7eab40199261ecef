"""Names, archives and streams of images. The archives are written here, in each format that tools produce."""

from __future__ import annotations

import gzip
import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from ansible_collections.evenkeel.kube.plugins.module_utils._core import streams
from ansible_collections.evenkeel.kube.plugins.module_utils._core.deadline import Deadline
from ansible_collections.evenkeel.kube.plugins.module_utils._core.errors import DeadlineError, KubeError
from ansible_collections.evenkeel.kube.plugins.module_utils._model import images
from ansible_collections.evenkeel.kube.plugins.module_utils._model.images import Held, Image, Work
from support.image_archives import OCI, Layout, config, delivered, legacy, listed, packed
from support.observations import refused

APP = "docker.io/library/app:1"
HEX = "ab" * 32


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("app:1", (APP, "localhost/app:1")),
        ("team/app", ("docker.io/team/app:latest", "localhost/team/app:latest")),
        ("index.docker.io/app:1", (APP,)),
        ("localhost/app:1", ("localhost/app:1",)),
        ("localhost:5001/a/b__c", ("localhost:5001/a/b__c:latest",)),
        (f"r.test/app:1@sha256:{HEX}", (f"r.test/app@sha256:{HEX}",)),
    ],
)
def test_names_are_spelled_as_containerd_does(text, names):
    assert images.spellings(text) == names


@pytest.mark.parametrize("text", ["", "App", "app:", "a b", "-app", "https://r.test/app", HEX, f"sha256:{HEX}"])
def test_what_is_no_name_is_refused(text):
    with pytest.raises(KubeError, match="not an image's name"):
        images.spellings(text)


def test_only_a_missing_digest_is_loaded():
    image = Image((APP,), "id")
    assert images.plan_loading([image], {APP: Held("manifest", frozenset({"id"}))}) == Work()
    assert images.plan_loading([image], {APP: Held("id")}) == Work()
    assert images.plan_loading([image], {APP: Held("old")}) == Work(load=[image])
    assert images.plan_loading([image], {APP: Held("old"), "id": Held("manifest")}) == Work(tag={APP: "id"})


def test_two_images_can_swap_names():
    wanted = [Image(("a",), "two"), Image(("b",), "one")]
    assert images.plan_loading(wanted, {"a": Held("one"), "b": Held("two")}) == Work(load=wanted)


def test_the_id_goes_with_the_last_tag():
    held = {"a:1": Held("m"), "a:2": Held("m"), f"sha256:{HEX}": Held("m"), "a@m": Held("m"), "b@n": Held("n")}
    assert images.plan_removal(["a:1", "c:1"], held) == ["a:1"]
    assert images.plan_removal(["a:1", "a:2"], held) == ["a:1", "a:2", f"sha256:{HEX}", "a@m"]


@pytest.mark.parametrize(
    ("mode", "prefix"), [("w", ""), ("w", "./"), ("w:gz", ""), ("w:bz2", ""), ("w:xz", ""), ("zstd", "")]
)
def test_dockers_older_format_gets_a_manifest(tmp_path, mode, prefix):
    path = packed(tmp_path, legacy(), mode.replace("zstd", "w"), prefix)
    if mode == "zstd":
        if not shutil.which("zstd"):
            pytest.skip("zstd is not installed")
        subprocess.run(["zstd", "-q", path], check=True)
        path += ".zst"
    index, files = delivered(path, {"n": listed(path)})["n"]
    manifest = json.loads(files[index[APP]])
    assert files[manifest["config"]["digest"]] == config(b"layer")
    assert [(files[layer["digest"]], layer["mediaType"]) for layer in manifest["layers"]] == [
        (b"layer", f"{OCI}.layer.v1.tar")
    ]


def test_a_compressed_layer_is_declared_so(tmp_path):
    path = packed(tmp_path, {**legacy(), "l.tar": gzip.compress(b"layer")})
    index, files = delivered(path, {"n": listed(path)})["n"]
    assert json.loads(files[index[APP]])["layers"][0]["mediaType"].endswith("+gzip")


def test_each_node_gets_only_its_images_and_only_its_platform(tmp_path):
    layout = Layout()
    absent = {"digest": f"sha256:{HEX}", "platform": {"os": "linux", "architecture": "386"}}
    both = layout.blob("index.v1+json", {"manifests": [absent, layout.image(b"arm", "arm64"), layout.image(b"amd")]})
    path = packed(tmp_path, layout.listing((APP, both), ("r.test/other:1", layout.image(b"other"))))
    app, other = listed(path)
    got = delivered(path, {"one": [app], "two": [app, other]})
    assert got["one"][0] == {APP: both["digest"]}
    layers = [{b"arm", b"amd", b"other"}.intersection(got[node][1].values()) for node in got]
    assert layers == [{b"amd"}, {b"amd", b"other"}]
    # An engine with containerd's store gives the index's digest as the ID, and no list of files.
    assert delivered(path, {"n": [Image(("x",), both["digest"])]})["n"][0] == {"x": both["digest"]}


def test_names_choose_from_an_archive_or_name_its_only_image(tmp_path):
    path = packed(tmp_path, legacy("localhost/app:1"))
    assert listed(path)[0].names == ("localhost/app:1",)
    assert listed(path, "app:1")[0].names == (APP, "localhost/app:1")
    assert "it has localhost/app:1" in refused("image_missing", listed, path, "app:2")
    layout = Layout()
    for files in (legacy(None), layout.listing(("v1", layout.image(b"a")), key="org.opencontainers.image.ref.name")):
        refused("image_unnamed", listed, packed(tmp_path, files))
        assert listed(packed(tmp_path, files), "app:1")[0].names == (APP,)


def test_an_image_for_another_processor_is_refused(tmp_path):
    layout = Layout()
    path = packed(tmp_path, layout.listing((APP, layout.image(b"a", "arm64")), ("r.test/b:1", layout.image(b"b"))))
    assert APP in refused("image_platform", listed, path)
    refused("image_platform", listed, path, "app:1")
    assert len(listed(path, "r.test/b:1")) == 1


def test_bad_archives_say_what_is_wrong(tmp_path):
    def why(path):
        return refused("image_archive", lambda: delivered(str(path), {"n": listed(str(path))}))

    assert "No such file" in why(tmp_path / "none")
    assert "Is a directory" in why(tmp_path)
    assert "neither the manifest.json" in why(packed(tmp_path, {"etc/passwd": b"root"}))
    assert "damaged" in why(packed(tmp_path, {"manifest.json": b"[{}]"}))
    assert "checksum" in why(packed(tmp_path, {**legacy(), "l.tar": b"other"}))
    assert "lacks" in why(packed(tmp_path, {**legacy(), "1/layer.tar": "../gone"}))
    file = tmp_path / "images.tar"
    for mode in ("w", "w:gz", "w:xz"):
        packed(tmp_path, legacy(layer=b"".join(hashlib.sha256(bytes(n)).digest() for n in range(3000))), mode)
        file.write_bytes(file.read_bytes()[:50_000])
        assert "end" in why(file)
    for content in (b"", b"text"):
        file.write_bytes(content)
        assert "not a tar archive" in why(file)


def test_a_consumer_that_fails_does_not_hold_up_the_rest():
    def broken(_blocks):
        raise KubeError("broken")

    taken = []
    fan = streams.FanOut({"good": taken.extend, "bad": broken}, Deadline(10))
    failures = fan.run(lambda: [fan.send(["bad", "good"], b"x") for _ in range(100)])
    assert (len(taken), list(failures)) == (100, ["bad"])


def test_a_program_gets_the_stream_and_cannot_outlast_the_deadline():
    blocks = [bytes(streams.BLOCK)] * 4
    assert streams.into_process(["wc", "-c"], Deadline(10), blocks).stderr.strip() == str(4 * streams.BLOCK)
    assert streams.into_process(["sh", "-c", "exit 3"], Deadline(10), blocks).status == 3
    with pytest.raises(DeadlineError):
        streams.into_process([sys.executable, "-c", "import signal; signal.pause()"], Deadline(0.5), blocks)


def test_two_builds_that_differ_only_in_their_index_are_both_found(tmp_path):
    layout = Layout()
    builds = {name: layout.blob("index.v1+json", {"manifests": [layout.image(b"a")], "n": name}) for name in "xy"}
    wanted = [Image((name,), entry["digest"]) for name, entry in builds.items()]
    index, _files = delivered(packed(tmp_path, layout.listing(*builds.items())), {"n": wanted})["n"]
    assert index == {name: entry["digest"] for name, entry in builds.items()}
