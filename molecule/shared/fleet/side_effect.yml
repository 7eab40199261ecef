---
- name: Join the last host, reboot all of them, and upgrade them
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Do and check each
      ansible.builtin.import_tasks: ../tasks/run_fleet_tests.yml
      vars:
        scenario_test_file: test_fleet_operations.py
