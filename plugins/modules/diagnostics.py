#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: diagnostics
short_description: Collect a cluster's logs and state into a redacted archive, and report likely causes of failure
description:
  - Collects logs and state from a cluster, removes the secrets from them, and writes them to one archive.
  - It works on a cluster in any state and changes nothing in it. It does not wait for other tasks that are working on
    the cluster.
  - Collection stops after 120 seconds, or after O(timeout) if that is shorter. Whatever could not be collected is
    listed in RV(missing) and in the archive.
  - The task fails if the cluster does not exist. It does not fail if the cluster is unhealthy or the archive is
    incomplete.
  - Every run writes a new archive, and so reports a change. Check mode reports the same problems and writes nothing.
requirements:
  - The Python packages C(docker) and C(PyYAML), unless O(runtime=host)
options:
  cluster:
    description: The name of the cluster. It is required unless O(runtime=host).
    type: str
  dest:
    description:
      - The path of the archive on the host that runs the task. The archive is a gzipped tar file with mode C(0600), and
        it replaces an existing file.
      - If the path is an existing folder or ends with V(/), the archive is written into it as
        C(NAME-diagnostics-TIME.tar.gz).
    type: path
    required: true
notes:
  - Secrets are recognised by their known values, by the names of their keys and by their format. If an application logs
    a secret that only it knows, without a name that marks it as one, the secret stays in that log.
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Collect the logs and state of a cluster in containers
  evenkeel.kube.diagnostics:
    cluster: demo
    dest: /tmp/demo.tar.gz
  register: found

- name: Collect the logs and state of k3s or MicroK8s on each host
  evenkeel.kube.diagnostics:
    runtime: host
    dest: /var/tmp/
  become: true
"""

RETURN = r"""
dest:
  description: The absolute path of the archive.
  returned: success
  type: str
  sample: /tmp/demo.tar.gz
size:
  description: The size of the archive, in bytes.
  returned: when the file at RV(dest) exists
  type: int
mode:
  description: The permissions of the archive, in octal.
  returned: when the file at RV(dest) exists
  type: str
owner:
  description: The name of the user who owns the archive.
  returned: when the file at RV(dest) exists
  type: str
uid:
  description: The ID of the user who owns the archive.
  returned: when the file at RV(dest) exists
  type: int
group:
  description: The name of the group that owns the archive.
  returned: when the file at RV(dest) exists
  type: str
gid:
  description: The ID of the group that owns the archive.
  returned: when the file at RV(dest) exists
  type: int
state:
  description: The type of the file at RV(dest), such as V(file). For the state of the cluster, see RV(cluster).
  returned: when the file at RV(dest) exists
  type: str
secontext:
  description: The SELinux context of the archive.
  returned: when the file at RV(dest) exists and SELinux is enabled
  type: str
cluster:
  description:
    - The cluster. Its fields are described under RV(evenkeel.kube.cluster_info#module:cluster) of
      M(evenkeel.kube.cluster_info).
    - Its C(state) is null if the state could not be read.
  returned: success
  type: dict
problems:
  description:
    - What is wrong with the cluster. Errors come first.
    - The first error is the one that M(evenkeel.kube.cluster_info) puts first, and the likely causes follow it.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: always
  type: list
  elements: dict
missing:
  description: What could not be collected.
  returned: success
  type: list
  elements: dict
  contains:
    item:
      description: The path that the item would have had in the archive. The path of a folder ends with C(/).
      returned: always
      type: str
      sample: nodes/
    node:
      description: The name of the node that the item belongs to, or null if it belongs to no single node.
      returned: always
      type: str
    reason:
      description: Why the item could not be collected.
      returned: always
      type: str
truncated:
  description: The paths of the files in the archive that were shortened because they were too large.
  returned: success
  type: list
  elements: str
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
    - The fields of each entry are described under RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
  sample: [{action: write_archive, node: null, subject: /tmp/demo.tar.gz, seconds: 0.2}]
"""

from ..module_utils._ansible.run_module import RUNTIME, run_module
from ..module_utils._commands.diagnostics import run


def main() -> None:
    run_module(run, {"cluster": {"type": "str"}, "dest": {"type": "path", "required": True}, "runtime": RUNTIME})


if __name__ == "__main__":
    main()
