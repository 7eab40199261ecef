---
- name: Reboot the nodes in turn
  hosts: all
  gather_facts: false
  tasks:
    - name: Reboot
      ansible.builtin.import_tasks: tasks/fleet.yml
      vars:
        _evenkeel_operation: reboot
