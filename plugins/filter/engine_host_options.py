# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
# ruff: noqa: E402

from __future__ import annotations

DOCUMENTATION = r"""
name: engine_host_options
short_description: Derive a cluster's options from the variables of its inventory host (internal)
description:
  - The role C(evenkeel.kube.kind) uses this filter to work out the options that make a cluster's API reachable from the
    controller, and that pass the host's proxy to the nodes.
  - It is internal, so its input and result can change in any release.
options:
  _input:
    description:
      - A mapping with the host's variables, and with the values that the user gave for C(api_address), C(tls_sans) and
        C(env).
    type: dict
    required: true
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
options: "{{ {'expose': true, 'contact': ansible_host} | evenkeel.kube.engine_host_options }}"
"""

RETURN = r"""
_value:
  description:
    - A mapping of options for M(evenkeel.kube.cluster). It also has the key C(names), which lists the names and
      addresses at which the controller may reach the API.
  type: dict
"""

from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError
from ansible.module_utils.common.validation import check_type_dict

from ..module_utils._core.errors import KubeError
from ..module_utils._hosts.model import container_engine
from ..module_utils._hosts.model.proxy import parse_proxy


def engine_host_options(given: Mapping[str, Any]) -> dict[str, Any]:
    options: dict[str, Any] = {"names": []}
    if given.get("engine") and not given.get("docker_host"):
        options["docker_host"] = f"unix://{container_engine.SOCKETS[given['engine']]}"
    if given.get("expose") or given.get("keep_names"):
        node_ip = str(given.get("node_ip") or "")
        options["names"] = container_engine.api_names(node_ip, str(given["contact"]), given.get("address") or "")
        options.update(container_engine.exposing(given, node_ip, options["names"]))
        if not given.get("expose"):
            del options["api_address"]
    try:
        proxy = parse_proxy(given.get("proxy"))
    except KubeError as error:
        raise AnsibleFilterError(str(error)) from None
    if proxy:
        options["env"] = container_engine.with_proxy(check_type_dict(given.get("env") or {}), proxy)
    return options


class FilterModule:
    def filters(self) -> dict[str, Callable[..., Any]]:
        return {"engine_host_options": engine_host_options}
