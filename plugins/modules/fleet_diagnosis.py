#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
from __future__ import annotations

DOCUMENTATION = r"""
module: fleet_diagnosis
short_description: Collect a host's logs and state for a diagnostics archive (internal)
description:
  - The playbook C(evenkeel.kube.diagnose) runs this module on each host, and writes the archive on the controller.
  - It is internal, so its options and results can change in any release.
options:
  request:
    description: What to collect, as JSON. The action plugin builds it from the playbook's variables.
    type: str
    required: true
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
# Use it through the playbook evenkeel.kube.diagnose.
"""

RETURN = r"""
answer:
  description: The collected logs and state, as JSON. They are not redacted yet, so only the action plugin reads them.
  returned: success
  type: str
"""

from ..module_utils._ansible.run_step_module import run_step_module
from ..module_utils._commands.fleet_diagnosis import answer


def main() -> None:
    run_step_module(answer)


if __name__ == "__main__":
    main()
