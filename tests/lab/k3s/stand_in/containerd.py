"""containerd, its registry mirrors, and the images that a node holds from the start."""

from __future__ import annotations

import gzip
import json
import shutil
import tempfile
from pathlib import Path

import yaml

from .runtime import HOME, ON_HOST, FatalError, RetryError, info, log, retry, run, supervise, template, write

SOCKET = "/run/k3s/containerd/containerd.sock"
ARCHIVES = (".tar", ".tar.gz", ".tgz", *([".tar.zst"] if ON_HOST else []))


def ctr(*arguments):
    return run(HOME / "ctr", f"--address={SOCKET}", "--namespace=k8s.io", "--connect-timeout=1s", *arguments)


def write_mirrors(options, folder):
    shutil.rmtree(folder, ignore_errors=True)
    file = Path(options["private-registry"])
    if not file.exists():
        return
    info(f"Using private registry config file at {file}")
    try:
        mirrors = (yaml.safe_load(file.read_text()) or {}).get("mirrors") or {}
        endpoints = {host: (mirror or {}).get("endpoint") or [] for host, mirror in mirrors.items()}
    except (yaml.YAMLError, AttributeError) as error:
        raise FatalError(f"failed to parse {file}: {error}") from None
    for host, urls in endpoints.items():
        tables = [f'[host.{json.dumps(url)}]\n  capabilities = ["pull", "resolve"]\n' for url in urls]
        write(folder / ("_default" if host == "*" else host) / "hosts.toml", "".join(tables))


def import_archive(archive):
    with tempfile.NamedTemporaryFile() as plain:
        if archive.suffix == ".zst":
            run("zstd", "--decompress", "--force", "--quiet", "-o", plain.name, archive)
        elif archive.suffix != ".tar":
            plain.write(gzip.decompress(archive.read_bytes()))
            plain.flush()
        source = archive if archive.suffix == ".tar" else plain.name
        ctr("images", "import", "--no-unpack", source)


def import_images(options):
    held = ctr("images", "list", "--quiet")
    for archive in (HOME / "images").iterdir():
        if f"docker.io/lab/{archive.stem}:" not in held:
            import_archive(archive)
    # Nothing could pull these again if the kubelet collected them on a full disk.
    for image in ctr("images", "list", "--quiet", "name~=lab").split():
        ctr("images", "label", image, "io.cri-containerd.pinned=pinned")
    for archive in sorted((options.agent_dir / "images").glob("*")):
        if archive.name.endswith(ARCHIVES):
            try:
                import_archive(archive)
                info(f"Imported images from {archive}")
            except (RetryError, OSError) as error:
                log("error", f"Error encountered while importing {archive}: {error}")


def start(options):
    folder = options.agent_dir
    write_mirrors(options, folder / "etc/containerd/certs.d")
    write(folder / "etc/crictl.yaml", f"runtime-endpoint: unix://{SOCKET}\n")
    settings = template(
        "containerd.toml", agent=folder, home=HOME, pause=options["pause-image"], snapshotter=options["snapshotter"]
    )
    file = write(folder / "etc/containerd/config.toml", settings)
    (folder / "containerd").mkdir(exist_ok=True)
    (folder / "etc/cni/net.d").mkdir(parents=True, exist_ok=True)
    info(f"Logging containerd to {folder}/containerd/containerd.log")
    program = "containerd" if ON_HOST else "/bin/containerd"
    supervise(program, ["--config", file], (folder / "containerd/containerd.log").open("ab"))
    retry("Waiting for containerd startup", ctr, "version")
    info("containerd is now running")
    retry("Failed to import images", import_images, options, pause=1)
