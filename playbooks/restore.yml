---
- name: Restore the clusters of the inventory from archives
  hosts: all
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  vars:
    _evenkeel_operation: restore
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: restore

    - name: Offer a tag to skip
      ansible.builtin.meta: noop
      tags: kubeconfig

    - name: Restore
      ansible.builtin.import_tasks: tasks/snapshots_of_hosts.yml

    - name: Bring the kind cluster's settings and kubeconfig up to date
      ansible.builtin.include_role:
        name: evenkeel.kube.kind
        apply:
          become: true
      vars:
        _evenkeel_on_hosts: true
        _evenkeel_state: started
      when: _evenkeel_found.has_fleet and _evenkeel_distribution | default('') == 'kind' and not ansible_check_mode

- name: Restore a cluster in containers from an archive
  hosts: "{{ _evenkeel_container_hosts }}"
  gather_facts: false
  vars_files: [vars/hosts.yml]
  vars:
    _evenkeel_operation: restore
  tasks:
    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: either
        name: restore
      register: _evenkeel_found

    - name: Leave it to the first play if there is a fleet
      ansible.builtin.meta: end_play
      when: _evenkeel_found.has_fleet

    - name: Find the archive
      ansible.builtin.import_tasks: tasks/archive.yml

    - name: Restore
      ansible.builtin.include_tasks: tasks/snapshot.yml
