---
- name: Build a cluster with one control plane and one worker
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Create the cluster
      ansible.builtin.import_tasks: ../shared/tasks/create.yml
      vars:
        control_planes: 1
        workers: 1
