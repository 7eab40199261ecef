---
- name: Build a cluster that needs a quorum to start
  hosts: localhost
  gather_facts: false
  roles:
    - role: evenkeel.kube.kind
      kind_control_planes: 3
      kind_workers: 2
  tasks:
    - name: Write data and a host record
      ansible.builtin.import_tasks: ../shared/tasks/seed.yml
