---
- name: Reboot the nodes in turn
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: reboot

    - name: Reboot
      ansible.builtin.import_tasks: tasks/fleet.yml
      vars:
        _evenkeel_operation: reboot
