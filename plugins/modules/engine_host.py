#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: engine_host
short_description: Find or install a host's container engine (internal)
description:
  - The role C(evenkeel.kube.kind) uses this module to find Docker or Podman on a host, or to install it.
  - It is internal, so its options and results can change in any release.
options:
  install:
    description:
      - Whether to install the container engine, the Docker SDK for Python and PyYAML from the system's packages, and to
        keep the engine running.
    type: bool
    default: false
  engine:
    description:
      - The container engine to use. It defaults to the one that is installed. If none is, it defaults to Docker where
        the system has a package for it, and otherwise to Podman.
    type: str
    choices: [docker, podman]
  proxy:
    description:
      - The HTTP proxy for the package manager and the engine, in any form that the variable C(evenkeel_proxy) accepts.
        An empty mapping removes the proxy.
    type: raw
  address:
    description: An IP address that the host must have. The task fails if it does not.
    type: str
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
"""

EXAMPLES = r"""
- name: Install an engine
  evenkeel.kube.engine_host:
    install: true
"""

RETURN = r"""
ready:
  description:
    - Whether the host has a container engine to connect to. In check mode, it is V(false) if the engine still has to be
      installed or started.
  returned: success
  type: bool
address:
  description: The IP address that the host uses for its default route.
  returned: success
  type: str
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
    - The fields of each entry are described under RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
  sample: [{action: start, node: null, subject: docker, seconds: 4.1}]
problems:
  description:
    - What is wrong with the cluster, or why the task refused to act.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.run_module import run_module
from ..module_utils._commands.engine_host import run


def main() -> None:
    run_module(
        run,
        {
            "install": {"type": "bool", "default": False},
            "engine": {"type": "str", "choices": ["docker", "podman"]},
            "proxy": {"type": "raw"},
            "address": {"type": "str"},
        },
        sensitive=("proxy",),
    )


if __name__ == "__main__":
    main()
