"""Reads and edits the text of the snap's configuration files.

The snap's own scripts edit these files too, so we change only single flags and marked sections.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from ....._core.errors import KubeError
from ....._core.names import host_and_port, is_address

_BEGIN = "# BEGIN evenkeel.kube"
_END = "# END evenkeel.kube"
_SECTION = re.compile(rf"^{_BEGIN}\n(.*?)^{_END}\n", re.DOTALL | re.MULTILINE)
_ALT_NAMES = re.compile(r"^\[ *alt_names *\].*\n", re.MULTILINE)
_PROVIDER = """\
tcp:
  routers:
    Router-1:
      rule: "HostSNI(`*`)"
      service: kube-apiserver
      tls:
        passthrough: true
  services:
    kube-apiserver:
      loadBalancer:
        servers:
"""


def flag(text: str, name: str) -> str:
    """Returns the last value of a flag in the text of an args file, or ""."""
    values = re.findall(rf"(?m)^[ \t]*{re.escape(name)}[= ]+(.*)$", text)
    return str(values[-1]).strip().strip("\"'") if values else ""


def with_flag(text: str, name: str, value: str) -> str:
    if flag(text, name) == value:
        return text
    others = [line for line in text.splitlines() if re.split("[= ]", line.strip())[0] != name]
    return "\n".join((*others, f"{name}={value}", ""))


def section(text: str) -> dict[str, str]:
    """Returns the assignments in our marked section of a file."""
    pairs = (line.partition("=") for line in "".join(_SECTION.findall(text)).splitlines())
    return {key.strip(): value.strip().strip("'") for key, _equals, value in pairs}


def with_variables(text: str, variables: Mapping[str, str]) -> str:
    """Returns a shell's environment file with these variables as our section, which comes last and so wins."""
    if section(text) == variables:
        return text
    rest = _SECTION.sub("", text).rstrip("\n")
    return f"{rest}\n" + _marked([f"{name}='{value}'" for name, value in variables.items()])


def with_names(template: str, names: Sequence[str]) -> str:
    """Returns csr.conf.template with these alternative names as our section.

    OpenSSL ignores what follows the dot in an entry's key, so ours cannot clash with the numbered entries.
    """
    rest = _SECTION.sub("", template)
    heading = _ALT_NAMES.search(rest)
    if heading is None:
        raise KubeError("MicroK8s's certs/csr.conf.template has no section [ alt_names ] to put the API's names in.")
    lines = [f"{'IP' if is_address(name) else 'DNS'}.evenkeel{place} = {name}" for place, name in enumerate(names)]
    return rest[: heading.end()] + _marked(lines) + rest[heading.end() :]


def lists_servers(provider: str) -> bool:
    """Returns whether a worker's traefik/provider.yaml names any control plane."""
    return re.search(r"""(?m)^[^#\n]*\baddress["']?: *["']?[\w\[]""", provider) is not None


def lists_any_of(provider: str, servers: Sequence[str]) -> bool:
    """Returns whether a worker's traefik/provider.yaml names one of these addresses."""
    listed = re.findall(r"""(?m)^[^#\n]*\baddress["']?: *["']?\[?([\w.:-]+?)\]?:[0-9]+["']?\s*$""", provider)
    return not set(listed).isdisjoint(servers)


def provider(servers: Sequence[str], port: int) -> str:
    """Returns a traefik/provider.yaml, from which a worker's API proxy learns the control planes."""
    return _PROVIDER + "".join(f'          - address: "{host_and_port(server, port)}"\n' for server in servers)


def _marked(lines: Sequence[str]) -> str:
    return "\n".join((_BEGIN, *lines, _END, "")) if lines else ""
