---
- name: Build a cluster with a single node
  hosts: localhost
  gather_facts: false
  roles:
    - role: evenkeel.kube.kind
      kind_control_planes: 1
      kind_workers: 0
  tasks:
    - name: Write data and a host record
      ansible.builtin.import_tasks: ../shared/tasks/seed.yml
