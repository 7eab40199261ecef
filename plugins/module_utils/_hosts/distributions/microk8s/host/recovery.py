"""Rebuilds dqlite from this control plane's member."""

from __future__ import annotations

import hashlib
import json
import re
import shutil
import struct
from collections.abc import Iterator
from pathlib import Path

from ....._core.commands import last_lines
from ....._core.deadline import Deadline
from ....._core.errors import KubeError
from ....._model.certificates import der
from ....system.host import Host
from ...replaced_data import set_aside
from ..layout import COMMON, DB, SNAP
from . import credentials
from .dqlite import parse_entries
from .fencing import FINGERPRINT_DIGITS, replaced_by

# A segment of the log begins with its format's version. Each batch then has two checksums, its number of entries, and
# for each of those its term, its type and the size of its data, which follows.
_VERSION, _BATCH, _ENTRY = struct.Struct("<Q"), struct.Struct("<8xQ"), struct.Struct("<Q4xI")
_WORD = 8
# As in the certificate that MicroK8s makes.
_CERTIFICATE = """\
[req]
prompt = no
distinguished_name = subject
x509_extensions = extensions
[subject]
CN = k8s
{replaced}
[extensions]
basicConstraints = CA:FALSE
keyUsage = keyEncipherment, dataEncipherment, digitalSignature
extendedKeyUsage = serverAuth, clientAuth
subjectAltName = DNS:k8s, IP:127.0.0.1
"""


class DqliteRecovery:
    def __init__(self, host: Host, deadline: Deadline) -> None:
        self._host, self._deadline = host, deadline

    def log_position(self) -> tuple[int, ...]:
        """Returns the term and the index of the log's last entry, which are what an election compares."""
        folder = self._host.path(DB)
        names = sorted(path.name for path in folder.iterdir())
        snapshots = (re.fullmatch(r"snapshot-(\d+)-(\d+)-\d+", name) for name in names)
        term, index = max(((int(found[1]), int(found[2])) for found in snapshots if found), default=(0, 0))
        closed = [name for name in names if re.fullmatch(r"\d{16}-\d{16}", name)]
        opened = sorted(int(name[5:]) for name in names if re.fullmatch(r"open-\d+", name))
        later = [one for number in opened for one in _terms(folder / f"open-{number}")]
        # The open segments go on from the last closed one, even if a snapshot is further.
        end = (int(closed[-1][17:]) if closed else index) + len(later)
        last = later or (list(_terms(folder / closed[-1])) if closed else [])
        return max((term, index), (max(last, default=0), end))

    def rebuild(self) -> None:
        """Changes a copy, and then puts that in the place of the data, so that a failure leaves the data as it was."""
        host = self._host
        own = parse_entries(credentials.read(host, f"{DB}/info.yaml") or "")[0]
        folder, copy = host.path(DB), host.path(f"{DB}.evenkeel")
        shutil.rmtree(copy, ignore_errors=True)
        host.run(["cp", "--archive", str(folder), str(copy)], self._deadline)
        info = f"ID: {own['ID']}\nAddress: {json.dumps(own['Address'])}\nRole: 0\n"
        (copy / "info.yaml").write_text(info)
        (copy / "cluster.yaml").write_text("- " + info.strip().replace("\n", "\n  ") + "\n")
        self._replace_certificate(copy)
        argv = [f"{SNAP}/bin/dqlite", "-s", own["Address"], "-c", f"{copy}/cluster.crt", "-k", f"{copy}/cluster.key"]
        done = host.run([*argv, "k8s", f".reconfigure {copy}/ {copy}/cluster.yaml"], self._deadline, check=False)
        if done.status or "OK" not in done.text.split():
            raise KubeError(
                f"dqlite cannot be rebuilt:\n{last_lines((done.stderr or done.text).partition('Usage:')[0])}"
            )
        host.run(["sync", "--file-system", str(copy)], self._deadline)
        set_aside([folder], host.path(COMMON))
        copy.rename(folder)

    def _replace_certificate(self, folder: Path) -> None:
        """Makes a certificate that the former members lack, and that names theirs. `fencing.py` says why."""
        host, certificate, config = self._host, folder / "cluster.crt", folder / "openssl.conf"
        old = credentials.read(host, f"{DB}/cluster.crt") or ""
        own = hashlib.sha256(der(old)).hexdigest()[:FINGERPRINT_DIGITS].upper()
        replaced = enumerate((*replaced_by(old), own))
        config.write_text(_CERTIFICATE.format(replaced="\n".join(f"{place}.OU = {one}" for place, one in replaced)))
        argv = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-sha256", "-nodes", "-days", "3650"]
        argv += ["-config", str(config), "-keyout", str(folder / "cluster.key"), "-out", str(certificate)]
        host.run(argv, self._deadline)
        config.unlink()


def _terms(segment: Path) -> Iterator[int]:
    """Yields the term of each entry in a segment. An open one is filled up with zeros, and may end in a torn batch."""
    data, position = segment.read_bytes(), _VERSION.size
    while position + _BATCH.size <= len(data):
        (count,) = _BATCH.unpack_from(data, position)
        start, end = position + _BATCH.size, position + _BATCH.size + count * _ENTRY.size
        if not count or end > len(data):
            return
        entries = list(_ENTRY.iter_unpack(data[start:end]))
        position = end + sum(-(-size // _WORD) * _WORD for _term, size in entries)
        if position <= len(data):
            yield from (term for term, _size in entries)
