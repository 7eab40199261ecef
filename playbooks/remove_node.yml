---
- name: Remove nodes from their cluster
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: remove_node

    - name: Offer a tag to skip
      ansible.builtin.meta: noop
      tags: kubeconfig

    - name: Check that a node is named  # noqa: run-once[task]
      evenkeel.kube.fleet:
        phase: refuse
        reason: Name the hosts or Nodes to remove, as in -e evenkeel_remove=worker3,worker4.
      when: evenkeel_remove | default([]) is falsy
      run_once: true

    - name: Remove
      ansible.builtin.import_tasks: tasks/fleet.yml
      vars:
        _evenkeel_operation: remove_node
