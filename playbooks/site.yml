---
- name: Build, grow and heal the clusters of the inventory
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables  # noqa: run-once[task]
      evenkeel.kube.check_variables:
        scope: fleet
        name: site
      register: _evenkeel_found
      run_once: true

    - name: Manage clusters of hosts
      ansible.builtin.import_tasks: tasks/fleet.yml

    - name: Manage a kind cluster on each host's engine
      ansible.builtin.include_tasks: tasks/kind_on_hosts.yml
      when: _evenkeel_distribution | default('') == 'kind'
