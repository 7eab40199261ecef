"""Reads users' files on the controller, and chooses the registries' certificates that a host must be sent."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from copy import deepcopy
from pathlib import Path
from typing import Any

from ...._core.codec import Data
from ...._core.errors import KubeError, refusal
from ...._registries.mirrors import PEM_KEYS, section


def read_text(path: str, variable: str) -> str:
    """Returns the text of a file that this variable names."""
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except OSError as error:
        raise KubeError(f"{path} in {variable} cannot be read on the controller: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        raise KubeError(f"{path} in {variable} is not UTF-8 text. Save it as that.") from error


def with_absolute_paths(registries: Data, variable: str) -> Data:
    """Returns a copy of the registries in which all paths are absolute.

    It is for parse_sources to check, which expects paths on nodes. One on the controller may be relative.
    """
    content = deepcopy(registries)
    for _where, tls, key, path in _file_settings(content, variable):
        tls[f"{key}_file"] = f"/{path}"
    return content


def read_certificates(registries: Data, variable: str, find_file: Callable[[str], str]) -> dict[str, dict[str, str]]:
    """Returns for each path its "text" on the controller, or the "error" of reading it. The host may have the file."""
    found = {}
    for _where, _tls, _key, path in _file_settings(registries, variable):
        try:
            found[path] = {"text": read_text(find_file(path), variable)}
        except KubeError as error:
            found[path] = {"error": str(error)}
    return found


def certificates_to_send(
    registries: Data, variable: str, read: Data, on_host: Collection[str]
) -> Iterator[tuple[dict[str, Any], str, str]]:
    """Yields for each file that the host lacks the mapping that names it, its entry of PEM_KEYS, and its text."""
    for where, tls, key, path in _file_settings(registries, variable):
        if path in on_host:
            continue
        pem, label = read[path].get("text", ""), "PRIVATE KEY" if key == "key" else "CERTIFICATE"
        if f"{label}-----" not in pem:
            cause = read[path].get("error", f"The controller's holds no {label.lower()} as PEM text.")
            raise refusal("bad_variable", f"{where} is {path}, which is not on the host. {cause}", "Correct the path.")
        yield tls, key, pem


def _file_settings(registries: Data, variable: str) -> Iterator[tuple[str, dict[str, Any], str, str]]:
    """Yields for each TLS setting that names a file its name, its mapping, its entry of PEM_KEYS, and the path."""
    for host, config in section(registries.get("configs"), f"{variable}.configs").items():
        where = f"{variable}.configs.{host}"
        tls = section(config, where).get("tls") or {}
        for key in PEM_KEYS:
            if path := section(tls, f"{where}.tls").get(f"{key}_file"):
                yield f"{where}.tls.{key}_file", tls, key, str(path).strip()
