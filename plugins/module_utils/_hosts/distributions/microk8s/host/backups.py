"""Saves and restores MicroK8s's datastore and keys.

`microk8s dbctl restore` only writes keys over those that are there, and reports success whatever came of it. So it is
given an empty dqlite, and what that then holds is read back.
"""

from __future__ import annotations

import hashlib
import io
import json
import os
import shutil
import tarfile
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from ....._core.codec import Data
from ....._core.commands import last_lines
from ....._core.deadline import Deadline, NotYetError, attempt
from ....._core.errors import KubeError, refusal
from ....._model.node import Node
from ....system.host import Host
from ...replaced_data import set_aside
from .. import layout
from ..layout import ARGS, CERTS, COMMAND, COMMON, DB, DQLITE, DQLITE_PORT, KICKER, KUBELITE, LOCKS
from . import config_text, credentials, fencing
from .certificates import issue_all
from .services import Services
from .snapd import Snapd

_DUMP, _MODE = "dqlite.tar.gz", "authorization-mode"
_KEYS = {
    **dict.fromkeys(("ca.crt", "ca.key", "serviceaccount.key"), CERTS),
    **dict.fromkeys(("cluster.crt", "cluster.key"), DB),
}
_NOT_RESTORED = (
    # These expire by themselves, and restored they never would. The first would keep dead addresses in a Service.
    *(b"/registry/masterleases/", b"/registry/peerserverleases/", b"/registry/events/", b"/registry/health"),
    # Their holders are gone after a restore, and would be awaited for a minute.
    *(b"/registry/leases/kube-system/kube-controller-manager", b"/registry/leases/kube-system/kube-scheduler"),
)
_KILL_SECONDS = 30


class MicroK8sBackups:
    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host, self._deadline = host, deadline
        self._services = Services(host, deadline)

    def folders(self) -> Sequence[str]:
        """Returns folders of the snap, since a strict snap can read nothing elsewhere."""
        return COMMON, DB

    def size(self) -> int:
        return sum(path.stat().st_size for path in self._host.path(DB).iterdir() if path.is_file())

    def save(self, folder: Path) -> None:
        with tempfile.TemporaryDirectory(dir=folder) as work:
            _write_dump(folder / _DUMP, _read_dump(self._dump(Path(work))))
        for name, text in self.keys().items():
            (folder / name).write_text(text)

    def keys(self) -> dict[str, str]:
        """Returns the keys and the authorization mode that all control planes share, by their names in an archive."""
        found = {name: self._host.path(f"{place}/{name}").read_text() for name, place in _KEYS.items()}
        return {**found, _MODE: self._services.flag("kube-apiserver", f"--{_MODE}")}

    def check(self, folder: Path) -> None:
        missing = [name for name in (_DUMP, _MODE, *_KEYS) if not (folder / name).exists()]
        if missing:
            raise refusal("damaged_archive", f"The archive lacks {', '.join(missing)}.", "Use another backup.")

    def halt(self) -> None:
        """Stops the services and kills the pods, which would outlive them and remember the old data.

        `microk8s stop` would do nothing on a worker.
        """
        self._services.control("stop", KICKER, KUBELITE)
        ctr, soon = [COMMAND, "ctr", "tasks"], self._deadline.within(_KILL_SECONDS)
        listed = attempt(lambda: self._host.run([*ctr, "list", "--quiet"], soon))
        for task in listed.text.split() if listed else ():
            self._host.run([*ctr, "kill", "--all", "--signal=SIGKILL", task], self._deadline, check=False)
        Snapd(self._host, self._deadline).run("stop", "--disable", layout.NAME)

    def clear(self) -> None:
        host = self._host
        if layout.is_worker(host):
            return
        with tempfile.TemporaryDirectory(dir=host.path(COMMON)) as work:
            copies = [Path(shutil.copytree(host.path(CERTS), Path(work, "certs")))]
            set_aside([*copies, *([host.path(DB)] if host.has(DB) else [])], host.path(COMMON))

    def load(self, node: Node, folder: Path, *, others_follow: bool, new_credentials: bool) -> None:
        keys = {name: (folder / name).read_text() for name in (*_KEYS, _MODE)}
        own = {name: self._host.read(f"{credentials.SAVED}/{name}") or "" for name in ("cluster.crt", "cluster.key")}
        # An archive's certificate from before a recovery would let in the members that were given up.
        keys.update(own if fencing.replaced_by(own["cluster.crt"]) else {})
        # A node that has never joined another has its dqlite on loopback, where no change of address harms it.
        address = node.address if others_follow or layout.has_joined(self._host) else "127.0.0.1"
        self._initialise(keys, {"Address": f"{address}:{DQLITE_PORT}"})
        self._services.control("start", DQLITE)
        with tempfile.TemporaryDirectory(dir=folder) as work:
            self._deadline.poll(lambda: self._dump(Path(work)), "the new dqlite", 1)
            done = self._host.run([COMMAND, "dbctl", "restore", str(folder / _DUMP)], self._deadline, check=False)
            lost = _digests(folder / _DUMP).items() - _digests(self._dump(Path(work))).items()
        if lost:
            first = min(lost)[0].decode(errors="replace")
            said = last_lines(f"{done.text}\n{done.stderr}", 3)
            raise KubeError(f"microk8s dbctl restore left out {len(lost)} keys, such as {first}:\n{said}")
        # Only now, since this starts the API, which would have filled an empty datastore.
        self._use_cluster_keys(keys, new_credentials=new_credentials)
        if others_follow:
            self._host.write(f"{LOCKS}/no-cert-reissue", "", 0o644)

    def prepare_rejoin(self, node: Node, join_token: Data, *, new_credentials: bool) -> None:
        """Gives a cleared control plane the restored cluster's keys and the address of its dqlite.

        `microk8s join` does the same, but would also replace the kubelet's flags.
        """
        if not any(self._host.has(f"{DB}/{name}") for name in ("init.yaml", "info.yaml")):
            self._use_cluster_keys(join_token["keys"], new_credentials=new_credentials)
            voters = [f"{join_token['address']}:{DQLITE_PORT}"]
            self._initialise(join_token["keys"], {"Address": f"{node.address}:{DQLITE_PORT}", "Cluster": voters})

    def _initialise(self, keys: Mapping[str, str], init: Data) -> None:
        """Writes dqlite's keys and init.yaml, which it reads at its next start. JSON is valid YAML."""
        folder = self._host.path(DB)
        folder.mkdir(exist_ok=True)
        os.chown(folder, -1, self._host.path(CERTS).stat().st_gid)
        folder.chmod(0o2770)
        for name in (name for name, place in _KEYS.items() if place == DB):
            self._host.write(f"{DB}/{name}", keys[name], 0o660)
        self._host.write(f"{DB}/init.yaml", json.dumps(init), 0o660)

    def _use_cluster_keys(self, keys: Mapping[str, str], *, new_credentials: bool) -> None:
        self._host.write(f"{CERTS}/serviceaccount.key", keys["serviceaccount.key"], None)
        arguments = self._services.arguments("kube-apiserver")
        # It is not in the datastore, and is only ever switched on: without it, the restored roles would bind nobody.
        if "RBAC" in keys[_MODE] and "RBAC" not in config_text.flag(arguments, f"--{_MODE}"):
            self._host.write(
                f"{ARGS}/kube-apiserver", config_text.with_flag(arguments, f"--{_MODE}", keys[_MODE]), None
            )
        if new_credentials:
            issue_all(self._host, keys["ca.crt"], keys["ca.key"], self._deadline)

    def _dump(self, folder: Path) -> Path:
        dump = folder / "live.tar.gz"
        dump.unlink(missing_ok=True)
        done = self._host.run([COMMAND, "dbctl", "backup", "-o", str(folder / "live")], self._deadline, check=False)
        if done.status or not dump.exists():
            raise NotYetError(f"microk8s dbctl backup failed:\n{last_lines(done.text + done.stderr, 3)}")
        return dump


def _read_dump(path: Path) -> Iterator[tuple[bytes, bytes]]:
    """Yields the keys and values of a dump that are worth restoring. It has the files N.key and N.data for each."""
    halves: dict[str, dict[str, bytes]] = {}
    try:
        with tarfile.open(path, "r|gz") as dump:
            for member in dump:
                content, name = dump.extractfile(member), Path(member.name)
                if content is None:
                    continue
                entry = halves.setdefault(name.stem, {})
                entry[name.suffix] = content.read()
                if entry.keys() == {".key", ".data"} and not halves.pop(name.stem)[".key"].startswith(_NOT_RESTORED):
                    yield entry[".key"], entry[".data"]
    except (tarfile.TarError, EOFError) as error:
        raise KubeError(f"The dump of dqlite cannot be read: {error}.") from error
    if halves:
        raise KubeError("The dump of dqlite is cut off.")


def _write_dump(path: Path, entries: Iterator[tuple[bytes, bytes]]) -> None:
    """Writes a dump. dbctl reads the folder in it that has the file's name, up to the first gap in the numbers."""
    count = 0
    with tarfile.open(path, "w:gz", compresslevel=1) as dump:
        for entry in entries:
            for suffix, content in zip(("key", "data"), entry):
                member = tarfile.TarInfo(f"{path.name.removesuffix('.tar.gz')}/{count}.{suffix}")
                member.size, member.mode = len(content), 0o600
                dump.addfile(member, io.BytesIO(content))
            count += 1
    if not count:
        raise KubeError("microk8s dbctl backup found no data.")


def _digests(dump: Path) -> dict[bytes, bytes]:
    return {key: hashlib.sha256(value).digest() for key, value in _read_dump(dump)}
