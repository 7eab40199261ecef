#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: kubeconfig_copy
short_description: Keep a kubeconfig on the controller for a cluster on a remote host (internal)
description:
  - The role C(evenkeel.kube.kind) uses this action to give the controller access to a cluster that runs in containers
    on an inventory host.
  - It runs on the controller as the user who runs Ansible, regardless of the task's connection and C(become).
  - It is internal, so its options and results can change in any release.
options:
  name:
    description: The name of the cluster.
    type: str
    required: true
  host:
    description: The name of the host in the inventory.
    type: str
    required: true
  contact:
    description:
      - The address at which Ansible reaches the host. It distinguishes the host from one with the same name in another
        inventory.
    type: str
    required: true
  state:
    description:
      - V(present) writes the cluster's entries to the file.
      - V(absent) removes only this cluster's entries. It deletes the file if no other entries remain.
    type: str
    choices: [present, absent]
    default: present
  path:
    description: The path of the kubeconfig on the controller. It defaults to C(~/.kube/evenkeel/NAME@HOST.yaml).
    type: path
  merge:
    description: Whether the file may also hold other clusters.
    type: bool
    default: false
  content:
    description: The kubeconfig from the host, encoded in base64.
    type: str
  distribution:
    description: The distribution of the cluster, which determines the names of its entries in O(content).
    type: str
    choices: [kind, k3s]
    default: kind
  api_url:
    description: The URL of the Kubernetes API, as seen on the host.
    type: str
  names:
    description: The names and addresses of the host at which to try to reach the API.
    type: list
    elements: str
    default: []
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Remove a cluster from the controller's kubeconfig
  evenkeel.kube.kubeconfig_copy:
    name: demo
    host: "{{ inventory_hostname }}"
    contact: "{{ ansible_host }}"
    state: absent
"""

RETURN = r"""
path:
  description: The path of the kubeconfig on the controller. It is null with O(state=absent).
  returned: success
  type: str
api_url:
  description: The URL of the Kubernetes API in that kubeconfig. It is null with O(state=absent).
  returned: success
  type: str
"""
