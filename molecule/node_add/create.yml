---
- name: Build a cluster with a single node
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Create the cluster
      ansible.builtin.import_tasks: ../shared/tasks/create.yml
      vars:
        control_planes: 1
        workers: 0

    - name: Write data and a host record
      ansible.builtin.import_tasks: ../shared/tasks/seed.yml
