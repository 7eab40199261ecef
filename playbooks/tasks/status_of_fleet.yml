---
- name: Read clusters of hosts
  ansible.builtin.import_tasks: fleet.yml
  vars:
    _evenkeel_operation: status

- name: Read the kind cluster on each host's engine
  evenkeel.kube.cluster_info:
    cluster: "{{ _evenkeel_name or 'evenkeel' }}"
  module_defaults:
    evenkeel.kube.cluster_info: "{{ _evenkeel_engine }}"
  become: true
  # The table has a line for such a host.
  ignore_unreachable: true
  register: _evenkeel_kind_status
  when: _evenkeel_distribution | default('') == 'kind'

- name: Show the clusters  # noqa: run-once[task]
  evenkeel.kube.fleet:
    phase: status
  run_once: true
