---
- name: Upgrade the clusters of the inventory, node by node
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: upgrade

    - name: Offer a tag to skip
      ansible.builtin.meta: noop
      tags: kubeconfig

    - name: Find where snapshots go
      ansible.builtin.import_tasks: tasks/archive.yml
      when: _evenkeel_distribution is defined

    - name: Upgrade clusters of hosts
      ansible.builtin.import_tasks: tasks/fleet.yml
      vars:
        _evenkeel_operation: upgrade

    - name: Upgrade the kind cluster on each host's engine
      ansible.builtin.include_role:
        name: evenkeel.kube.kind
        apply:
          become: true
      vars:
        _evenkeel_on_hosts: true
        _evenkeel_state: started
        _evenkeel_must_exist: true
      when: _evenkeel_distribution | default('') == 'kind'
