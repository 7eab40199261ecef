---
- name: Verify that the cluster is usable
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Check the cluster
      ansible.builtin.import_tasks: ../shared/tasks/verify_cluster.yml
      vars:
        expected_control_planes: 1
        expected_workers: 1
