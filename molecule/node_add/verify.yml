---
- name: Verify that the cluster grew and lost nothing
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Check the cluster
      ansible.builtin.import_tasks: ../shared/tasks/verify_cluster.yml
      vars:
        expected_control_planes: 2
        expected_workers: 1

    - name: Check the data and the host record
      ansible.builtin.import_tasks: ../shared/tasks/verify_seed.yml
