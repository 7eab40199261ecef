"""The environment of k3s's service, from k3s-ansible's extra_service_envs and extra_install_envs."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from ......_core.errors import KubeError
from ......_core.options import as_text

# The install script copies these from its own environment into the service's.
_COPIED = re.compile(r"(K3S|CONTAINERD)_\w+|(?i:(https?|no)_proxy)")
# k3s-ansible sets these itself, whatever the inventory says, and its version beats any channel.
_WITHOUT_EFFECT = re.compile(r"INSTALL_K3S_(SKIP_(DOWNLOAD|START)|VERSION|EXEC|CHANNEL(_URL)?)")
SKIP_SELINUX_RPM = "INSTALL_K3S_SKIP_SELINUX_RPM"


def of_service(given: object) -> dict[str, str]:
    """Returns the variables of extra_service_envs. Each value stays as it was typed, since systemd reads it."""
    if not isinstance(given, list):
        raise KubeError("extra_service_envs must be a list of NAME=VALUE.")
    env = {}
    for number, line in enumerate(given, 1):
        found = re.fullmatch(r"([A-Za-z_]\w*)=([^\r\n]*)", str(line).strip(), re.ASCII)
        if found is None:
            raise KubeError(f"Entry {number} of extra_service_envs is not one line of the form NAME=VALUE.")
        try:
            shlex.split(found[2])
        except ValueError as error:
            raise KubeError(f"{found[1]} in extra_service_envs has an open quote, or ends in a backslash.") from error
        env[found[1]] = found[2]
    return env


def of_install_script(given: object) -> tuple[dict[str, str], dict[str, str]]:
    """Returns the variables of extra_install_envs: those that reach the service, and those that steer the script."""
    if not isinstance(given, Mapping):
        raise KubeError("extra_install_envs must be a mapping of names to values.")
    texts = {str(name): as_text(value, f"{name} in extra_install_envs").strip() for name, value in given.items()}
    for name, text in texts.items():
        if re.search(r"[\r\n]", text):
            raise KubeError(f"{name} in extra_install_envs must be one line.")
    service = {name: shlex.quote(text) for name, text in texts.items() if _COPIED.fullmatch(name)}
    script = {name: text for name, text in texts.items() if name not in service and not _WITHOUT_EFFECT.fullmatch(name)}
    return service, script
