---
- name: Put the fleet through the rest of its life
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Run the fleet's tests
      ansible.builtin.import_tasks: ../tasks/run_fleet_tests.yml
      vars:
        scenario_test_file: test_fleet.py
