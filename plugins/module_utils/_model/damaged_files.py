"""Telling whether a certificate, a key, a kubeconfig or another file is whole, or was emptied or cut off by a crash.

A file that a user has edited counts as whole, also if the edit is wrong.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from .._core.errors import Problem

IsWhole = Callable[[str], bool]
# Each kind of damage, as the end of a sentence that begins with the file's path.
MISSING, EMPTY, CUT_OFF = "is missing", "is empty", "is cut off"

_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----[^-]+-----END \1-----")
_CLIENT_KEY = re.compile(r"(?m)^ *client-key(?:-data: *\"?([A-Za-z0-9+/=]*)|: .+\n)")
_OTHER_CREDENTIALS = re.compile(r"(?m)^ *(token|tokenFile|exec|auth-provider):|^\{")


@dataclass(frozen=True)
class DamagedFile:
    """A file that a node needs, and that is not whole."""

    path: str
    # MISSING, EMPTY or CUT_OFF.
    state: str
    # Whether all control planes have the same, and it cannot be made again: a CA or the service accounts' key.
    shared: bool = False

    def __str__(self) -> str:
        return f"{self.path} {self.state}"


def state_of(content: bytes | None, is_whole: IsWhole) -> str:
    """Returns a file's damage, or "", going by a check of its format."""
    if content is None:
        return MISSING
    # Some file systems keep the size of a file whose blocks were never written.
    if not content.strip(b"\0 \n"):
        return EMPTY
    return "" if b"\0" not in content and is_whole(content.decode(errors="replace")) else CUT_OFF


def damage_of(text: str | None, copy: str = "") -> str:
    """Returns a file's damage, or "", going by `copy`, which is what it held when it was last seen whole.

    A file that ends with a whole line may have been shortened on purpose, so it does not count as cut off.
    """
    if text is None:
        return MISSING
    # A file system may have recorded a file's size before its content.
    text = text.rstrip("\0")
    if not text.strip():
        return EMPTY
    return CUT_OFF if text != copy and copy.startswith(text) and not text.endswith("\n") else ""


def pem_damage(text: str | None) -> str:
    """Returns the damage of a file of certificates or keys, which shows without a copy."""
    start = (text or "").lstrip()[:5]
    unfinished = "-----".startswith(start) and not is_whole_pem(text or "")
    return damage_of(text) or (CUT_OFF if unfinished else "")


def key_lost(path: str, damage: str, node: str, remedy: str) -> Problem:
    """Returns the problem of a damaged token, certificate or key of which the host has no good copy."""
    return Problem("key_lost", f"{path} on {node} {damage}, and the host has no good copy of it.", remedy, node)


def is_whole_pem(text: str) -> bool:
    return 0 < len(_PEM_BLOCK.findall(text)) == text.count("-----BEGIN")


def is_whole_pair(text: str) -> bool:
    """Checks a file that holds a certificate and its key."""
    return is_whole_pem(text) and "CERTIFICATE-----" in text and "PRIVATE KEY-----" in text


def is_whole_kubeconfig(text: str) -> bool:
    """Checks a kubeconfig by its client key, which kubeadm, the kubelet and k3s all write last."""
    key = _CLIENT_KEY.search(text)
    if key is None:
        return bool(_OTHER_CREDENTIALS.search(text))
    try:
        return key[1] is None or is_whole_pem(base64.b64decode(key[1]).decode())
    except ValueError:
        return False


def is_whole_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def ends_a_line(text: str) -> bool:
    return text.endswith("\n")
