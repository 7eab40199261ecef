"""Checks and writes a host's registries.yaml, and reads the certificates and keys that it names."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

from ....._core.codec import Data
from ....._core.errors import KubeError
from ....._k3s import paths
from ....._registries.containerd_files import pem_name
from ....._registries.mirrors import PEM_KEYS, parse_sources, section
from ...controller.user_files import certificates_to_send, read_certificates, with_absolute_paths
from ...controller.yaml_text import as_yaml_documents, mapping

_LOGIN = ("username", "password", "auth", "identity_token")


def as_text(given: object, variable: str) -> str:
    """Returns the text of registries.yaml for a variable that is text or a mapping."""
    found = mapping(given.removeprefix("\ufeff"), variable) if isinstance(given, str) else given
    if not isinstance(found, Mapping) or not found.keys() <= {"mirrors", "configs", "auths"}:
        raise KubeError(f"{variable} must be a mapping with the keys mirrors and configs.")
    return "" if not found else given.removeprefix("\ufeff") if isinstance(given, str) else as_yaml_documents([given])


def check(text: str, variable: str) -> None:
    """Refuses a registries.yaml of the wrong shape.

    k3s would not start, or would skip the keys that it does not know.
    """
    found = with_absolute_paths(_load(text, variable), variable)
    _normalized(found, variable)
    for host, mirror in section(found.get("mirrors"), variable).items():
        if mirror and not isinstance(mirror.get("endpoint") or [], list):
            raise KubeError(f"{variable}.mirrors.{host}.endpoint must be a list.")
    for host, config in section(found.get("configs"), variable).items():
        for key in PEM_KEYS:
            if config and key in (config.get("tls") or {}):
                raise KubeError(f"On hosts, {variable}.configs.{host}.tls takes a path as {key}_file, and no {key}.")


def read_named_files(text: str, variable: str, find_file: Callable[[str], str]) -> dict[str, dict[str, str]]:
    return read_certificates(_load(text, variable), variable, find_file)


def with_sent_files(text: str, variable: str, read: Data, on_host: Collection[str]) -> tuple[str, dict[str, str]]:
    """Returns the host's registries.yaml, and by path the files to send for those that the host lacks."""
    content, sent = _load(text, variable), {}
    for tls, key, pem in certificates_to_send(content, variable, read, on_host):
        tls[f"{key}_file"] = place = f"{paths.REGISTRY_FILES}/{pem_name(key, pem)}"
        sent[place] = pem
    return as_yaml_documents([_normalized(content, variable)]) if sent else text, sent


def _normalized(content: Data, variable: str) -> dict[str, Any]:
    """Checks the content, and gives each value its type. Credentials stay as given: k3s takes a password alone too."""
    configs = {host: section(entry, variable) for host, entry in section(content.get("configs"), variable).items()}
    logins = [
        section(entry.pop("auth", None), f"{variable}.configs.{host}.auth", _LOGIN) for host, entry in configs.items()
    ]
    parsed = parse_sources({**content, "configs": configs}, variable)
    for entry, login in zip(parsed.get("configs", {}).values(), logins):
        entry.update({"auth": login} if login else {})
    return {**content, **parsed}


def _load(text: str, variable: str) -> dict[str, Any]:
    """Returns a copy that may be changed. Scalars stay text, so that a password such as 0123 does, but for null."""

    def with_nulls(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: entry if key == "password" else with_nulls(entry) for key, entry in value.items()}
        return None if value in ("", "~", "null") else value

    return dict(with_nulls(mapping(text, variable)))
