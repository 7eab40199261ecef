---
- name: Remove a cluster and its data
  hosts: "{{ evenkeel_hosts | default('localhost') }}"
  gather_facts: false
  tasks:
    - name: Manage the cluster
      ansible.builtin.import_tasks: tasks/cluster.yml
      vars:
        _evenkeel_state: absent
