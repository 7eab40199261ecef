"""`k3s etcd-snapshot`, for local files."""

from __future__ import annotations

import json
import time
from pathlib import Path

from .etcd import Member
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
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    try:
        Member(options).etcdctl(["https://127.0.0.1:2379"], "snapshot", "save", folder / name)
    except RetryError as error:
        raise FatalError(f"failed to save snapshot: {error}") from None
    info(f"Snapshot {name} saved.")


def show(options, files):
    rows = [
        (file.name, f"file://{file}", stat.st_size, time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(stat.st_mtime)))
        for file, stat in ((file, file.stat()) for file in files)
    ]
    if options["output"] == "json":
        items = [
            {"spec": {"snapshotName": name, "location": url}, "status": {"size": str(size), "creationTime": created}}
            for name, url, size, created in rows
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
    files = sorted(folder.glob("*"), key=lambda file: file.stat().st_mtime)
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
