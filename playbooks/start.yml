---
- name: Start an existing cluster
  hosts: "{{ _evenkeel_container_hosts }}"
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: containers
        name: start
      register: _evenkeel_found

    - name: Manage the cluster
      ansible.builtin.import_tasks: tasks/cluster.yml
      vars:
        _evenkeel_state: started
        _evenkeel_must_exist: true
