---
- name: Save the clusters of the inventory to archives
  hosts: all
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  vars:
    _evenkeel_operation: backup
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: backup

    - name: Back up
      ansible.builtin.import_tasks: tasks/snapshots_of_hosts.yml

- name: Save a cluster in containers to an archive
  hosts: "{{ _evenkeel_container_hosts }}"
  gather_facts: false
  vars_files: [vars/hosts.yml]
  vars:
    _evenkeel_operation: backup
  tasks:
    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: either
        name: backup
      register: _evenkeel_found

    - name: Leave it to the first play if there is a fleet
      ansible.builtin.meta: end_play
      when: _evenkeel_found.has_fleet

    - name: Find the archive
      ansible.builtin.import_tasks: tasks/archive.yml

    - name: Back up
      ansible.builtin.include_tasks: tasks/snapshot.yml
