---
- name: Restart a cluster
  hosts: "{{ _evenkeel_container_hosts }}"
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: containers
        name: restart
      register: _evenkeel_found

    - name: Manage the cluster
      ansible.builtin.import_tasks: tasks/cluster.yml
      vars:
        _evenkeel_state: restarted
