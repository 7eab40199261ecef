"""Keeps a control plane that a recovery has given up from running its old dqlite, should it come back.

etcd tells a removed member so, but dqlite does not: two of three would elect a leader and be a second cluster. A
recovery therefore gives dqlite a new certificate, whose subject names the one that it replaces. A member that finds
its own named there by any of its peers leaves a tombstone, and stays stopped.
"""

from __future__ import annotations

import re

from ....._model.certificates import der
from ....system.systemd import UNITS
from ..layout import DB, DQLITE, KUBELITE, OURS, unit_name

TOMBSTONE = f"{DB}/evenkeel-tombstone"
WATCH = "evenkeel-dqlite-fence.service"
# A subject holds this many digits of each SHA-256 fingerprint.
FINGERPRINT_DIGITS = 32
_CHECK = f"{OURS}/check-dqlite"

_CHECK_TEXT = f"""\
# Written by evenkeel.kube. Fails if dqlite has been rebuilt without this member.
cd {DB} 2>/dev/null || exit 0
own=$(openssl x509 -in cluster.crt -noout -sha256 -fingerprint 2>/dev/null | sed 's/.*=//; s/://g')
own=$(echo "$own" | cut -c-{FINGERPRINT_DIGITS})
for peer in ${{own:+$(sed -n 's/^[- ]*Address: *//p' cluster.yaml 2>/dev/null | tr -d "\\"'")}}; do
    timeout 3 openssl s_client -connect "$peer" -cert cluster.crt -key cluster.key </dev/null 2>/dev/null |
        grep -q "^subject=.*$own" && echo "$peer" >{TOMBSTONE} &
done
wait
[ -e {TOMBSTONE} ] || exit 0
echo "evenkeel: dqlite was rebuilt without this member, on $(cat {TOMBSTONE}). Run evenkeel.kube.site to join it again."
exit 1
"""
# For a member that was only cut off, or that started while the rebuilt cluster was down.
_WATCH_TEXT = f"""\
# Written by evenkeel.kube.
[Unit]
Description=Stop dqlite once it has been rebuilt without this member
PartOf={unit_name(DQLITE)}
After={unit_name(DQLITE)}

[Service]
ExecStart=/bin/sh -c 'while sleep 15 && sh {_CHECK}; do :; done; \\
  test ! -e {TOMBSTONE} || systemctl stop --no-block {unit_name(KUBELITE)} {unit_name(DQLITE)}'
"""

# What dqlite's drop-in adds to its section [Service], and after it.
DROP_IN = f"ExecStartPre=/bin/sh {_CHECK}\n\n[Unit]\nWants={WATCH}\n"
FILES = {_CHECK: _CHECK_TEXT, f"{UNITS}/{WATCH}": _WATCH_TEXT}


def replaced_by(certificate: str) -> list[str]:
    """Returns the fingerprints that a certificate names. Only one from a recovery names any."""
    found = re.findall(rb"[0-9A-F]{%d}" % FINGERPRINT_DIGITS, der(certificate))
    return list(dict.fromkeys(fingerprint.decode() for fingerprint in found))
