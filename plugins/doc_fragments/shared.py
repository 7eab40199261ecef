# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Documentation of what the modules share."""

from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
options:
  timeout:
    description:
      - Seconds for the whole task. Cleaning up and collecting logs after a timeout takes at most 15 more.
      - If unset it is 600, and an upgrade adds as much for each control plane and each batch of workers.
    type: int
  docker_host:
    description:
      - URL of the Docker or Podman API, such as V(unix:///var/run/docker.sock), V(tcp://HOST:2376) or V(ssh://HOST).
      - Defaults to E(DOCKER_HOST), then the current Docker context, then the usual Docker and Podman sockets.
    type: str
    aliases: [docker_url]
  tls:
    description: Use TLS to a V(tcp://) engine without checking its certificate. E(DOCKER_TLS) does the same.
    type: bool
    default: false
  validate_certs:
    description: Use TLS to a V(tcp://) engine and check its certificate. E(DOCKER_TLS_VERIFY) does the same.
    type: bool
    default: false
    aliases: [tls_verify]
  ca_path:
    description: CA certificate of the server. For an engine it defaults to C(ca.pem) in E(DOCKER_CERT_PATH).
    type: path
    aliases: [ca_cert, tls_ca_cert, cacert_path]
  client_cert:
    description: Client certificate. For an engine it defaults to C(cert.pem) in E(DOCKER_CERT_PATH).
    type: path
    aliases: [tls_client_cert, cert_path]
  client_key:
    description: Key of O(client_cert). For an engine it defaults to C(key.pem) in E(DOCKER_CERT_PATH).
    type: path
    aliases: [tls_client_key, key_path]
attributes:
  check_mode:
    description: Lists the steps that a real run would take, and takes none.
    support: full
  diff_mode:
    description: Shows what changes.
    support: full
"""

    RUNTIME = r"""
options:
  runtime:
    description:
      - What the nodes are.
      - V(host) acts on the k3s or MicroK8s of the machine that runs the task, and needs root. O(cluster) is then
        optional, and must be that machine's cluster.
    type: str
    choices: [container, host]
    default: container
"""

    IGNORE_PROBLEMS = r"""
options:
  ignore_problems:
    description:
      - Problem codes, such as V(node_stopped), that do not fail the task once it has taken its steps. They are still
        listed in RV(problems).
      - It does not lift a refusal.
    type: list
    elements: str
    default: []
    version_added: 0.3.0
"""

    NODE_CHANGES = r"""
options:
  wait:
    description:
      - Return only once the nodes that were acted on are ready, and pods can run and resolve names.
      - The task then fails if it leaves the cluster unhealthy, unless O(ignore_problems) has the problems' codes.
    type: bool
    default: true
  preflight:
    description: Check limits, images, ports and subnets before anything is created.
    type: bool
    default: true
  delete_local_data:
    description: Allow removing a node that holds the data of a persistent volume, or files in a pod's hostPath.
    type: bool
    default: false
  ignore_disruption_budgets:
    description: Delete the pods of a node that is being removed, even if a disruption budget protects them.
    type: bool
    default: false
"""
