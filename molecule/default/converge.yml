---
- name: Build a cluster with one control plane and one worker
  hosts: localhost
  gather_facts: false
  roles:
    - role: evenkeel.kube.kind
      kind_control_planes: 1
      kind_workers: 1
