#!/usr/bin/python
# Copyright: The evenkeel.kube maintainers
# GNU General Public License v3.0+ (see COPYING or https://www.gnu.org/licenses/gpl-3.0.txt)

from __future__ import annotations

DOCUMENTATION = r"""
module: kubeconfig_copy
short_description: Internal. Keep the controller's kubeconfig of a cluster on a host's engine
description:
  - Used by the role C(evenkeel.kube.kind). Its options may change in any release.
  - Runs on the controller as the user who runs Ansible, whatever the task's connection and C(become).
options:
  name:
    description: Name of the cluster.
    type: str
    required: true
  host:
    description: The host's name in the inventory.
    type: str
    required: true
  contact:
    description: Where Ansible reaches the host, which tells it from a namesake in another inventory.
    type: str
    required: true
  state:
    description: V(absent) removes only this cluster's entries, and the file if it holds no others.
    type: str
    choices: [present, absent]
    default: present
  path:
    description: Defaults to C(~/.kube/evenkeel/NAME@HOST.yaml).
    type: path
  merge:
    description: Allow the file to hold other clusters.
    type: bool
    default: false
  content:
    description: The host's kubeconfig, in base64.
    type: str
  distribution:
    description: The cluster's, which names its entries in O(content).
    type: str
    choices: [kind, k3s]
    default: kind
  api_url:
    description: The API's URL on the host.
    type: str
  names:
    description: Names and addresses of the host on which to try the API.
    type: list
    elements: str
    default: []
version_added: 0.1.0
author: The evenkeel.kube maintainers (!UNKNOWN)
"""

EXAMPLES = r"""
- name: Forget a cluster
  evenkeel.kube.kubeconfig_copy:
    name: demo
    host: "{{ inventory_hostname }}"
    contact: "{{ ansible_host }}"
    state: absent
"""

RETURN = r"""
path:
  description: The file on the controller.
  returned: success
  type: str
api_url:
  description: The URL in it.
  returned: success
  type: str
"""
