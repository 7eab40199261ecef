"""Which of a host's variables the role k3s takes for k3s-ansible's, as Ansible itself resolves them."""

from __future__ import annotations

import base64
import json
import re
import subprocess

import pytest

from support.paths import ROOT

ROLES = ROOT / "roles"
INVENTORY = """
all:
  vars: {ansible_connection: local, token: secret, kubeconfig: kc.yaml}
  children:
    k3s_cluster:
      vars:
        api_endpoint: "{{ hostvars[groups['server'][0]]['ansible_host'] | default(groups['server'][0]) }}"
        extra_server_args: "--node-name {{ server_name }}"
      hosts: {first: {ansible_host: 192.0.2.1, server_name: one}, incomplete: , first_agent: }
    server:
      hosts: {first: , incomplete: , by_endpoint: {api_endpoint: a.test}, by_group_alone: }
    agent:
      hosts: {first_agent: }
    control_planes:
      hosts:
        ours: {api_endpoint: "{{ not_for_k3s }}"}
        by_variable: {registries_config_yaml: ""}
"""
PLAYBOOK = """
- hosts: all
  gather_facts: false
  vars_files: ["{{ roles }}/k3s/vars/main.yml"]
  vars:
    passed_on: "{{ _k3s_ansible_inventory if _k3s_ansible else none }}"
    fleet_groups: {control_plane: [control_planes, server]}
    ansible_facts:
      hostname: a
      dns: {}
      br_0: {device: br-0, ipv4: {address: 192.0.2.9}}
      eth1: {device: eth1}
  tasks:
    - ansible.builtin.debug:
        msg: "{{ inventory_hostname }} has {{ passed_on | to_json | b64encode }}"
"""


@pytest.fixture(scope="module")
def output(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inventory")
    (folder / "inventory.yml").write_text(INVENTORY)
    (folder / "play.yml").write_text(PLAYBOOK)
    command = ["ansible-playbook", "-i", "inventory.yml", "-e", json.dumps({"roles": str(ROLES)}), "play.yml"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False, input="").stdout


def passed_on(output, host):
    return json.loads(base64.b64decode(re.search(rf'"{host} has ([^"]+)"', output)[1]))


def test_generic_names_count_only_in_an_inventory_of_k3s_ansible(output):
    assert [passed_on(output, host) for host in ("ours", "by_group_alone")] == [None, None]
    for host in ("first", "first_agent", "by_endpoint", "by_variable"):
        assert passed_on(output, host)["variables"]["token"] == "secret"  # noqa: S105


def test_a_host_gets_its_own_roles_variables_with_their_templates_resolved(output):
    first = passed_on(output, "first")
    shared = {"token": "secret", "kubeconfig": "kc.yaml", "api_endpoint": "192.0.2.1"}
    assert first["variables"] == {**shared, "extra_server_args": "--node-name one"}
    assert passed_on(output, "first_agent")["variables"] == shared
    assert (first["servers"]["first"], first["servers"]["ours"]) == ("192.0.2.1", "")
    assert first["interfaces"] == {"br-0": {"address": "192.0.2.9"}}


def test_a_variable_that_refers_to_an_undefined_one_fails_and_is_not_dropped(output):
    assert re.search(r"fatal: \[incomplete\].*'server_name' is undefined", output)
