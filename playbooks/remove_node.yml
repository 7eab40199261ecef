---
- name: Remove nodes from their cluster
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables  # noqa: run-once[task]
      evenkeel.kube.check_variables:
        scope: fleet
        name: remove_node
      register: _evenkeel_found
      run_once: true

    - name: Check that a node is named  # noqa: run-once[task]
      ansible.builtin.fail:
        msg: Name the hosts or Nodes to remove, as in -e evenkeel_remove=worker3,worker4.
      when: evenkeel_remove | default([]) is falsy
      run_once: true

    - name: Remove
      ansible.builtin.import_tasks: tasks/fleet.yml
      vars:
        _evenkeel_operation: remove_node
