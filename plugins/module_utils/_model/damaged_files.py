"""Telling whether a certificate, a key, a kubeconfig or a manifest is whole, or was emptied or cut off by a crash.

A file that a user has edited counts as whole, also if the edit is wrong.
"""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from .._core.errors import KubeError
from .._core.yaml_reader import load_documents

IsWhole = Callable[[str], bool]

_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]+)-----[^-]+-----END \1-----")
_CLIENT_KEY = re.compile(r"(?m)^ *client-key(?:-data: *\"?([A-Za-z0-9+/=]*)|: .+\n)")
_OTHER_CREDENTIALS = re.compile(r"(?m)^ *(token|tokenFile|exec|auth-provider):|^\{")


@dataclass(frozen=True)
class DamagedFile:
    """A file that a node needs, and that is not whole."""

    path: str
    # "gone", "empty" or "cut off".
    state: str
    # Whether all control planes have the same, and it cannot be made again: a CA or the service accounts' key.
    shared: bool = False

    def __str__(self) -> str:
        return f"{self.path} is {self.state}"


def state_of(content: bytes | None, is_whole: IsWhole) -> str:
    """Returns how a file is damaged, or an empty text if it is whole."""
    if content is None:
        return "gone"
    # Some file systems keep the size of a file whose blocks were never written.
    if not content.strip(b"\0 \n"):
        return "empty"
    return "" if b"\0" not in content and is_whole(content.decode(errors="replace")) else "cut off"


def is_whole_pem(text: str) -> bool:
    return 0 < len(_PEM_BLOCK.findall(text)) == text.count("-----BEGIN")


def is_whole_pair(text: str) -> bool:
    """For a file that holds a certificate and its key."""
    return is_whole_pem(text) and "CERTIFICATE-----" in text and "PRIVATE KEY-----" in text


def is_whole_kubeconfig(text: str) -> bool:
    """kubeadm, the kubelet and k3s all write the client's key last."""
    key = _CLIENT_KEY.search(text)
    if key is None:
        return bool(_OTHER_CREDENTIALS.search(text))
    try:
        return key[1] is None or is_whole_pem(base64.b64decode(key[1]).decode())
    except ValueError:
        return False


def is_whole_manifest(text: str) -> bool:
    """For a static pod of the control plane. One that is cut off is often valid YAML, but lacks volumes."""
    # kubeadm's last line, which also spares an unchanged run the parsing.
    if re.search(r"(?m)^status: \{\}$", text):
        return True
    try:
        (pod,) = load_documents(text, "a manifest", unique_keys=False)
        volumes = {volume["name"] for volume in pod["spec"]["volumes"]}
        return all(mount["name"] in volumes for one in pod["spec"]["containers"] for mount in one["volumeMounts"])
    except (KubeError, LookupError, TypeError, ValueError):
        return False


def is_whole_kubelet_config(text: str) -> bool:
    """kubeadm sorts the keys, and always writes cpuManagerReconcilePeriod and, last, volumeStatsAggPeriod."""
    if re.search(r"(?m)^cpuManagerReconcilePeriod:", text):
        return bool(re.search(r"(?m)^volumeStatsAggPeriod: \S+[smh]\b", text))
    return "KubeletConfiguration" in text


def is_whole_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def ends_a_line(text: str) -> bool:
    return text.endswith("\n")
