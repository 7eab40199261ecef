---
- name: Reboot the nodes in turn
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables  # noqa: run-once[task]
      evenkeel.kube.check_variables:
        scope: fleet
        name: reboot
      register: _evenkeel_found
      run_once: true

    - name: Reboot
      ansible.builtin.import_tasks: tasks/fleet.yml
      vars:
        _evenkeel_operation: reboot
