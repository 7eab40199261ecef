#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: image
short_description: Load container images into a cluster's nodes, or remove them
description:
  - Copies images from the Docker or Podman engine, or from an archive, into the nodes of a cluster. The images are
    streamed to all nodes at once, without a registry or a temporary file.
  - A node receives only the images whose digest it does not have yet, and it keeps only the variant for its own
    platform.
  - If a node fails or hangs, the other nodes still receive their images. The task fails after they have finished.
requirements:
  - The Python package C(docker), unless O(runtime=host)
options:
  cluster:
    description: The name of the cluster. It is required unless O(runtime=host).
    type: str
  name:
    description:
      - The names of images in the container engine, written as pods refer to them.
      - With O(archive), these are the images to take from the archive. If the archive holds a single image without a
        name, this is the name to give it.
    type: list
    elements: str
  archive:
    description:
      - The path of an image archive on the host that runs the task. It can be an OCI archive, or the output of C(docker
        save) or C(podman save).
      - It may be compressed with gzip, bzip2 or xz. It may also be compressed with zstd, if that program is installed.
    type: path
  nodes:
    description:
      - The nodes to act on. Each entry is V(all), V(control_plane), V(worker) or the name of a node. The default is all
        nodes.
      - A stopped node is skipped with a warning, unless you list it by name.
    type: list
    elements: str
  state:
    description:
      - V(present) loads the images.
      - V(absent) removes the image names from the nodes, together with the layers that no other image uses.
    type: str
    choices: [present, absent]
    default: present
notes:
  - Kubernetes always tries to pull an image that has the tag C(latest) or no tag, unless the pod sets
    C(imagePullPolicy).
version_added: 0.2.0
author: The evenkeel.kube maintainers (!UNKNOWN)
extends_documentation_fragment:
  - evenkeel.kube.engine
  - evenkeel.kube.shared
  - evenkeel.kube.shared.runtime
"""

EXAMPLES = r"""
- name: Load two images from the engine
  evenkeel.kube.image:
    cluster: demo
    name: ["shop/web:1.4", "shop/api:1.4"]

- name: Load an archive into the workers
  evenkeel.kube.image:
    cluster: demo
    archive: build/images.tar.gz
    nodes: [worker]

- name: Load an archive into k3s or MicroK8s on each host
  become: true
  evenkeel.kube.image:
    runtime: host
    archive: /srv/images.tar
"""

RETURN = r"""
images:
  description: The requested images, with one entry for each name. The list is empty with O(state=absent).
  returned: success
  type: list
  elements: dict
  contains:
    name:
      description: The full name of the image, as the nodes store it.
      returned: always
      type: str
      sample: docker.io/shop/web:1.4
    id:
      description: The ID that the image has in the container engine or in the archive.
      returned: always
      type: str
      sample: "sha256:4f1c..."
    nodes:
      description:
        - The selected nodes that have the image after the task. In check mode, they are the nodes that would have it.
      returned: always
      type: list
      elements: str
      sample: [demo-control-plane, demo-worker]
steps:
  description:
    - The steps that the task took, also if it failed. In check mode, they are the steps that a real run would take.
    - The fields of each entry are described under RV(evenkeel.kube.cluster#module:steps) of M(evenkeel.kube.cluster).
  returned: always
  type: list
  elements: dict
  sample: [{action: load_image, node: demo-worker, subject: "docker.io/shop/web:1.4", seconds: 4.1}]
problems:
  description:
    - What is wrong with the cluster, or why the task refused to act.
    - The fields of each entry are described under RV(evenkeel.kube.cluster_info#module:problems) of
      M(evenkeel.kube.cluster_info).
  returned: always
  type: list
  elements: dict
"""

from ..module_utils._ansible.run_module import RUNTIME, run_module
from ..module_utils._commands.image import run


def main() -> None:
    run_module(
        run,
        {
            "cluster": {"type": "str"},
            "name": {"type": "list", "elements": "str"},
            "archive": {"type": "path"},
            "nodes": {"type": "list", "elements": "str"},
            "state": {"type": "str", "default": "present", "choices": ["present", "absent"]},
            "runtime": RUNTIME,
        },
        required_one_of=[("name", "archive")],
        required_if=[("runtime", "container", ("cluster",))],
    )


if __name__ == "__main__":
    main()
