"""The environment of k3s's service, from k3s_env."""

from __future__ import annotations

import re
import shlex
from collections.abc import Mapping

from ....._core.errors import KubeError
from ....._core.options import as_text

# The planner must know these, and it reads only settings.
SETTINGS = re.compile(r"K3S_(URL|(AGENT_)?TOKEN(_FILE)?|NODE_NAME|DATA_DIR|CONFIG_FILE|CLUSTER_\w+|DATASTORE_\w+)")


def parse_env(given: object, proxy: Mapping[str, str]) -> dict[str, str]:
    """Returns the variables, each value quoted for systemd. Errors never quote a value, which may be secret."""
    if not isinstance(given, Mapping):
        raise KubeError("k3s_env must be a mapping of names to values.")
    env = {}
    for number, (name, value) in enumerate(given.items(), 1):
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise KubeError(f"Name {number} in k3s_env is not valid: use letters, digits and '_'.")
        text = as_text(value, f"{name} in k3s_env")
        if not text.replace("\t", " ").isprintable():
            raise KubeError(f"{name} in k3s_env must be one line of printable text.")
        if SETTINGS.fullmatch(name):
            raise KubeError(f"k3s_env cannot set {name}. Use k3s_token or k3s_config, or leave it to the role.")
        if proxy.get(name.upper(), text) != text:
            raise KubeError(f"evenkeel_proxy and {name} in k3s_env disagree. Set only one of them.")
        env[name] = shlex.quote(text)
    return env
