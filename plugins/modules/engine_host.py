#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: engine_host
short_description: Internal. Look for a host's container engine, or install it
description:
  - Used by the role C(evenkeel.kube.kind). Its options may change in any release.
options:
  install:
    description: Install the engine, the Docker SDK and PyYAML from the system's packages, and keep the engine running.
    type: bool
    default: false
  engine:
    description: Defaults to the one that is installed, else to Docker if the system packages it, else to Podman.
    type: str
    choices: [docker, podman]
  proxy:
    description: For the packages and the engine, in a form of C(evenkeel_proxy). An empty mapping removes it.
    type: raw
  address:
    description: An address that the host must have.
    type: str
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.shared
"""

EXAMPLES = r"""
- name: Install an engine
  evenkeel.kube.engine_host:
    install: true
"""

RETURN = r"""
ready:
  description: Whether there is an engine to ask. False in check mode if it has yet to be installed or started.
  returned: success
  type: bool
address:
  description: The host's address on its default route.
  returned: success
  type: str
"""

from ..module_utils._ansible.running import run_module
from ..module_utils._runs.engine_host import run


def main() -> None:
    run_module(
        run,
        {
            "install": {"type": "bool", "default": False},
            "engine": {"type": "str", "choices": ["docker", "podman"]},
            "proxy": {"type": "raw", "no_log": True},
            "address": {"type": "str"},
        },
    )


if __name__ == "__main__":
    main()
