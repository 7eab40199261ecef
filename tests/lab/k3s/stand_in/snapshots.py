"""`k3s etcd-snapshot`, for local files."""

from __future__ import annotations

import json
import time
import zipfile
from pathlib import Path

from .etcd import Member
from .options import parse
from .runtime import FatalError, RetryError, info, log
from .web import StatusError, supervisor_client


def require_etcd(options):
    token = options.server_dir / "token"
    if not token.exists():
        raise FatalError(f"open {token}: no such file or directory")
    try:
        supervisor_client("https://127.0.0.1:6443", token.read_text().strip(), "server").text("/db/info")
    except StatusError as error:
        raise FatalError(error.text) from None


def save(options, folder):
    name = f"{options['name']}-{options.node_name}-{int(time.time())}"
    if folder == options.db / "snapshots":
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    elif not folder.is_dir():
        raise FatalError(f"failed to get etcd-snapshot-dir: stat {folder}: no such file or directory")
    try:
        Member(options).etcdctl(["https://127.0.0.1:2379"], "snapshot", "save", folder / name)
    except RetryError as error:
        raise FatalError(f"failed to save snapshot: {error}") from None
    # It is the server that saves, with its own settings.
    if parse("server", [])[0]["etcd-snapshot-compress"]:
        name = compress(folder / name).name
    info(f"Snapshot {name} saved.")


def compress(file):
    """Replace the file with a zip archive that holds it under its own name."""
    zipped = file.with_name(f"{file.name}.zip")
    with zipfile.ZipFile(zipped, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.write(file, file.name)
    file.unlink()
    return zipped


def created(file):
    """The time at the end of the name counts, so that a copy keeps its place in the list."""
    last = file.name.removesuffix(".zip").rpartition("-")[2]
    return int(last) if last.isdigit() else file.stat().st_mtime


def show(options, files):
    rows = [
        (file.name, f"file://{file}", file.stat().st_size, time.strftime("%FT%TZ", time.gmtime(created(file))))
        for file in files
    ]
    if options["output"] == "json":
        items = [
            {"spec": {"snapshotName": name, "location": url}, "status": {"size": str(size), "creationTime": at}}
            for name, url, size, at in rows
        ]
        print(json.dumps({"kind": "List", "apiVersion": "v1", "items": items}), flush=True)
    else:
        for row in [("Name", "Location", "Size", "Created"), *rows]:
            print(*row, flush=True)


def delete(files, names):
    by_name = {file.name: file for file in files}
    for name in names:
        if name in by_name:
            by_name.pop(name).unlink()
            info(f"Snapshot {name} deleted.")
        else:
            log("warning", f"Snapshot {name} not found.")


def main(options, words):
    action, *names = words or [""]
    if action not in {"save", "ls", "list", "l", "delete", "prune"}:
        raise FatalError("usage: k3s etcd-snapshot save|ls|delete|prune")
    require_etcd(options)
    folder = Path(options["etcd-snapshot-dir"] or options.db / "snapshots")
    files = sorted(folder.glob("*"), key=lambda file: (created(file), file.name))
    if action == "save":
        save(options, folder)
    elif action == "delete":
        delete(files, names)
    elif action == "prune":
        ours = [file.name for file in files if file.name.startswith(options["name"])]
        keep = int(options["etcd-snapshot-retention"])
        delete(files, ours[:-keep] if keep else [])
    else:
        show(options, files)
