"""The files that k3s-ansible's extra_manifests names, read on the controller."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path

from ......_core.errors import KubeError
from ....controller.user_files import read_text
from ....controller.yaml_text import check_manifest

_APPLIED = (".yaml", ".yml", ".json")
# Beside a manifest, it keeps k3s from applying that one.
_SKIP = ".skip"
_PACKAGED = ("ccm.yaml", "coredns.yaml", "local-storage.yaml", "rolebindings.yaml", "runtimes.yaml", "traefik.yaml")


def read(given: object, find_file: Callable[[str], str]) -> dict[str, str]:
    """Returns their texts by path below k3s's manifests folder.

    They keep the names that k3s-ansible gives them: under a second name, two add-ons would own the same objects.
    """
    if not isinstance(given, list) or not all(isinstance(entry, str) and entry for entry in given):
        raise KubeError("extra_manifests must be a list of paths on the controller.")
    texts: dict[str, str] = {}
    for entry in given:
        for name, path in _files(entry, find_file).items():
            text = _text(name, path)
            if texts.setdefault(name, text) != text:
                raise KubeError(f"extra_manifests has two files named {name}. Rename one.")
    return texts


def _files(entry: str, find_file: Callable[[str], str]) -> dict[str, Path]:
    try:
        path = Path(find_file(entry))
    except KubeError as error:
        raise KubeError(f"extra_manifests: {error}") from error
    if not path.is_dir():
        return {Path(entry).name: path}
    # As with Ansible's copy, a '/' at the end means the folder's contents.
    top = Path() if entry.endswith("/") else Path(path.name)
    found = (file for file in sorted(path.rglob("[!.]*")) if file.suffix in (*_APPLIED, _SKIP) and file.is_file())
    files = {str(top / file.relative_to(path)): file for file in found}
    if not files:
        raise KubeError(f"The folder {entry} in extra_manifests holds no manifest.")
    return files


def _text(name: str, path: Path) -> str:
    text, what = read_text(str(path), "extra_manifests"), f"{path} in extra_manifests"
    if name.endswith(_SKIP):
        # A file without text would count as one to delete.
        return text or "\n"
    if not re.fullmatch(r"[a-z0-9]([a-z0-9-]*[a-z0-9])?(\..*)?\.(ya?ml|json)", Path(name).name):
        raise KubeError(f"k3s would not apply {what}. Name it with a-z, 0-9 and '-', and end it in .yaml or .json.")
    if name in _PACKAGED or name.startswith("evenkeel-"):
        raise KubeError(f"{what} has a name that k3s or k3s_manifests uses for its own files. Rename it.")
    check_manifest(text, what)
    return text
