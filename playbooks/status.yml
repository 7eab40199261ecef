---
- name: Show the clusters and their nodes
  hosts: "{{ _evenkeel_container_hosts if evenkeel_hosts is defined else 'localhost,all' }}"
  strategy: linear
  gather_facts: false
  # So that it neither takes a fleet's locks nor waits for the run that has them.
  check_mode: true
  vars_files: [vars/hosts.yml, vars/engine.yml]
  tasks:
    - name: Check the variables  # noqa: run-once[task]
      evenkeel.kube.check_variables:
        scope: status
        name: status
      register: _evenkeel_found
      run_once: "{{ evenkeel_hosts is undefined }}"

    - name: Choose between a fleet and containers
      ansible.builtin.include_tasks: "tasks/status_of_{{ 'fleet' if _evenkeel_found.has_fleet else 'containers' }}.yml"
      when: >-
        inventory_hostname in groups.all if _evenkeel_found.has_fleet
        else evenkeel_hosts is defined or inventory_hostname == ansible_play_hosts_all[0]
