"""microk8s_registries, and the certificates and keys that it names."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import deepcopy

from ...._registries import mirrors
from ...model.state import Data
from ..controller_files import certificates_to_send, read_certificates, with_absolute_paths
from ..mappings import mapping

_VARIABLE = "microk8s_registries"


def read_registry_files(options: Data, find_file: Callable[[str], str]) -> Data:
    """Checks the registries, and adds the option registry_files: what the controller has at the paths they name."""
    given = options.get("registries")
    if given in (None, ""):
        return options
    found = mapping(given, _VARIABLE) if isinstance(given, str) else given
    content = mirrors.section(found, _VARIABLE, ("mirrors", "configs"))
    sources = mirrors.parse_sources(with_absolute_paths(content, _VARIABLE), _VARIABLE)
    mirrors.check_no_rewrites(sources, _VARIABLE, "MicroK8s")
    return {**options, "registries": content, "registry_files": read_certificates(content, _VARIABLE, find_file)}


def for_host(source: Data, on_host: Collection[str]) -> Data:
    """Returns a wish's registries, with the text of each file that the host lacks in place of its path."""
    content = deepcopy(source["registries"])
    for tls, key, pem in certificates_to_send(content, _VARIABLE, source["registry_files"], on_host):
        tls.update({key: pem, f"{key}_file": None})
    return mirrors.parse_sources(content, _VARIABLE)
