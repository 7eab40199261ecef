---
- name: Join the last host, reboot all of them, and upgrade them
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Do and check each
      ansible.builtin.include_tasks: tasks/run_tests.yml
      vars:
        scenario_test_file: test_fleet_operations.py
