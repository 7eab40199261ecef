"""Checks microk8s_registries, and reads the certificates and keys that it names."""

from __future__ import annotations

from collections.abc import Callable, Collection
from copy import deepcopy

from ....._core.codec import Data
from ....._core.errors import refusal
from ....._registries import containerd_config, mirrors
from ...controller.user_files import certificates_to_send, read_certificates, with_absolute_paths
from ...controller.yaml_text import mapping
from ..host.settings import CONFIG_PATH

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
    """Returns a spec's registries, with the text of each file that the host lacks in place of its path."""
    content = deepcopy(source["registries"])
    for tls, key, pem in certificates_to_send(content, _VARIABLE, source["registry_files"], on_host):
        tls.update({key: pem, f"{key}_file": None})
    return mirrors.parse_sources(content, _VARIABLE)


def config_path(template: str, sources: Data, node: str) -> str:
    """Returns the folder in which containerd looks for hosts.toml. Refuses a template that we cannot add to."""
    # The controller's Python has it, and a host's may not.
    import tomllib

    name = f"containerd-template.toml on {node}"
    try:
        registry = containerd_config.registry_table(template, tomllib.loads(template))
        folder = containerd_config.config_path(registry, sources, node)
        name += ", with the credentials added,"
        tomllib.loads(containerd_config.with_credentials(template, sources))
    except tomllib.TOMLDecodeError as error:
        # Only the position: the rest may quote a password.
        message = f"{name} is not valid TOML {str(error)[str(error).rfind('(') :]}."
        raise refusal("registries_clash", message, "Correct it. The table registry must not be inline.", node) from None
    if not folder:
        message = f"containerd on {node} has no registry.config_path, and would not read hosts.toml."
        raise refusal("registries_clash", message, f"Set it to {CONFIG_PATH} in containerd-template.toml.", node)
    return folder
