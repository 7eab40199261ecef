---
- name: Build a cluster that needs a quorum to start
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Create the cluster
      ansible.builtin.import_tasks: ../shared/tasks/create.yml
      vars:
        control_planes: 3
        workers: 2

    - name: Write data and a host record
      ansible.builtin.import_tasks: ../shared/tasks/seed.yml
