"""All of the datastore but a running one: the cluster's keys, migration, reset and restore."""

from __future__ import annotations

import base64
import hashlib
import json
import os
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from . import encryption, pki, private
from .etcd import Gateway
from .private import encode
from .runtime import HOME, FatalError, RetryError, info, log, retry, run, spawn, write
from .sqlite import Database

WRONG_TOKEN = "bootstrap data already found and encrypted with different token"  # noqa: S105
CLOCK_SKEW = 3
PASSWD = "cred/passwd"  # noqa: S105


class EtcdStoppedError(FatalError):
    """The etcd of a reset or a migration has ended."""


@contextmanager
def sole_member(member):
    """Open the member's data in private, as a cluster of one under a new name and at the present address."""
    member.rename()
    extra = [f"--{argument.removeprefix('--')}" for argument in member.options["etcd-arg"]]
    process = spawn(HOME / "etcd", [*private.arguments(member.folder, member.name), "--force-new-cluster", *extra])
    gateway = Gateway(private.URL)

    def move():
        if process.poll() is not None:
            raise EtcdStoppedError("etcd stopped")
        gateway.ask("cluster/member/update", ID=gateway.members()[0]["ID"], peerURLs=[member.peer_url])

    try:
        retry("Waiting for etcd", move)
        yield gateway
    finally:
        process.terminate()
        process.wait()


def migrate(options, member):
    marker = options.db / "state.db"
    if member.initialized or not marker.exists():
        return
    info("Migrating content from sqlite to etcd")
    database = Database(options)
    database.load()
    member.folder.mkdir(mode=0o700, exist_ok=True)
    # As in k3s, etcd exists before it holds the keys, and a start that finds it never tries again.
    shutil.copytree(database.folder / "member", member.folder / "member")
    with sole_member(member) as gateway:
        try:
            marker.rename(options.db / "state.db.migrated")
        except OSError as error:
            gateway.ask("kv/deleterange", key=encode(b"/registry/"), range_end=encode(b"/registry0"))
            raise FatalError(f"failed to migrate content from sqlite to etcd: {error}") from None


def stamped(path):
    return [path.read_text(), path.stat().st_mtime] if path.exists() else None


def export_keys(options):
    return {
        "passwd": stamped(options.server_dir / PASSWD),
        **{name: stamped(options.tls / name) for name in pki.SHARED},
        **{name: stamped(options.server_dir / name) for name in encryption.FILES},
    }


def write_passwords(options, passwords):
    text = f"{passwords['node']},node,node,k3s:agent\n{passwords['server']},server,server,k3s:server\n"
    if (stamped(options.server_dir / PASSWD) or [""])[0] != text:
        write(options.server_dir / PASSWD, text)


def check_passwords(options, found, files):
    """`found` is the file as it was before this start wrote it."""
    stored = files.get("passwd")
    if found and stored and found[0] != stored[0] and found[1] - stored[1] >= CLOCK_SKEW:
        raise newer_than_datastore([options.server_dir / PASSWD])


def newer_than_datastore(paths):
    return FatalError(
        f"{', '.join(map(str, paths))} newer than datastore and could cause a cluster outage. "
        "Remove the file(s) from disk and restart to be recreated from datastore."
    )


def import_keys(options, files, *, resetting=False):
    """Only a reset overwrites a file that is newer than the cluster's. Return whether one in `tls` differed."""
    paths = {options.tls / name: files[name] for name in pki.SHARED}
    if options["secrets-encryption"]:
        paths |= {options.server_dir / name: files[name] for name in encryption.FILES if files.get(name)}
    differing = {path: entry for path, entry in paths.items() if not path.exists() or path.read_text() != entry[0]}
    newer = [path for path, (_, at) in differing.items() if path.exists() and path.stat().st_mtime - at >= CLOCK_SKEW]
    if resetting and options.tls.exists():
        backup = options.tls.with_name(f"tls-{int(time.time())}")
        info(f"Cluster reset: backing up certificates directory to {backup}")
        shutil.copytree(options.tls, backup)
    elif newer:
        raise newer_than_datastore(newer)
    if differing:
        log("warning", "Updating bootstrap data on disk from datastore")
    for path, (text, at) in differing.items():
        os.utime(write(path, text, 0o644 if path.suffix == ".crt" else 0o600), (at, at))
    return any(options.tls in path.parents for path in differing)


def key_and_cipher(password):
    key = encode(f"/bootstrap/{hashlib.sha256(password.encode()).hexdigest()[:12]}".encode())
    return key, AESGCM(hashlib.pbkdf2_hmac("sha1", password.encode(), key.encode(), 4096, 32))


def stored_entries(gateway):
    return gateway.ask("kv/range", key=encode(b"/bootstrap/"), range_end=encode(b"/bootstrap0")).get("kvs", [])


def save_keys(options, gateway, password):
    """Store the keys on disk under this token, and under no other. Return them."""
    (key, cipher), files, nonce = key_and_cipher(password), export_keys(options), os.urandom(12)
    gateway.ask("kv/put", key=key, value=encode(nonce + cipher.encrypt(nonce, json.dumps(files).encode(), None)))
    for entry in stored_entries(gateway):
        if entry["key"] != key:
            gateway.ask("kv/deleterange", key=entry["key"])
    return files


def reconcile_keys(options, gateway, password):
    """Return the cluster's keys, which the datastore keeps under the token. A new one is given those on disk."""
    (key, cipher), entries = key_and_cipher(password), stored_entries(gateway)
    if not entries:
        pki.ensure_authorities(options.tls)
        encryption.ensure_files(options)
        return save_keys(options, gateway, password)
    if entries[0]["key"] != key:
        raise FatalError(f"starting kubernetes: preparing server: {WRONG_TOKEN}")
    sealed = base64.b64decode(entries[0]["value"])
    return json.loads(cipher.decrypt(sealed[:12], sealed[12:], None))


def recover_keys(options, member, password, *, new_token):
    """Write the keys that are gone from disk, and try a new token. A temporary etcd reads a copy of the data."""
    if not new_token and all((options.tls / name).exists() for name in pki.SHARED):
        return
    copy = options.db / "etcd-tmp"
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(member.folder / "member", copy / "member")
    process = spawn(HOME / "etcd", [*private.arguments(copy, "temporary"), "--force-new-cluster"])
    try:
        import_keys(options, retry("Waiting for etcd", reconcile_keys, options, Gateway(private.URL), password))
    finally:
        process.terminate()
        process.wait()
        shutil.rmtree(copy)


def restore(member, snapshot):
    if not snapshot.exists():
        raise FatalError(f"etcd: snapshot path does not exist: {snapshot}")
    if snapshot.is_dir():
        raise FatalError(f"etcd: snapshot path must be a file, not a directory: {snapshot}")
    if member.folder.exists():
        member.set_aside("old-")
    try:
        run(HOME / "etcdutl", "snapshot", "restore", snapshot, f"--data-dir={member.folder}")
    except RetryError as error:
        raise FatalError(f"failed to restore {snapshot}: {error}") from None


def reset(options, member, password):
    flag = options.db / "reset-flag"
    if options["cluster-reset-restore-path"]:
        restore(member, Path(options["cluster-reset-restore-path"]))
    elif flag.exists():
        raise FatalError(
            "cluster-reset was successfully performed, please remove the cluster-reset flag and start k3s normally, "
            f"if you need to perform another cluster reset, you must first manually delete the {flag} file"
        )
    migrate(options, member)
    write(flag, "")
    with sole_member(member) as gateway:
        import_keys(options, retry("Waiting for etcd", reconcile_keys, options, gateway, password), resetting=True)
