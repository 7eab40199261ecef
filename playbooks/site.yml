---
- name: Build, grow and heal the clusters of the inventory
  hosts: all
  gather_facts: false
  tasks:
    - name: Manage clusters of hosts
      ansible.builtin.import_tasks: tasks/fleet.yml

    - name: Manage a kind cluster on each host's engine
      when: evenkeel_distribution | default('') == 'kind'
      block:
        - name: Prepare the host
          ansible.builtin.include_role:
            name: evenkeel.kube.preflight

        - name: Run the role
          ansible.builtin.include_role:
            name: evenkeel.kube.kind
            apply:
              become: true
          vars:
            _evenkeel_on_hosts: true
