---
- name: Take clusters off their hosts
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  vars:
    _evenkeel_confirmed: >-
      {{ ([evenkeel_confirm | default([])] | flatten | join(',')).split(',') | map('trim') | select }}
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: reset

    - name: Find each host's cluster
      ansible.builtin.set_fact:
        _evenkeel_doomed: >-
          {{ lookup('vars', _evenkeel_distribution ~ '_name', default=evenkeel_cluster | default('evenkeel')) | string }}
      when: _evenkeel_distribution is defined

    - name: Check the confirmation  # noqa: run-once[task]
      evenkeel.kube.fleet:
        phase: refuse
        reason: >-
          This deletes a cluster and all its data. Confirm it by name, with -e evenkeel_confirm=NAME.
          The hosts of this run belong to: {{ _evenkeel_clusters | join(', ') or 'no cluster' }}.
      vars:
        _evenkeel_clusters: >-
          {{ ansible_play_hosts | map('extract', hostvars) | selectattr('_evenkeel_doomed', 'defined')
             | map(attribute='_evenkeel_doomed') | unique }}
      when: _evenkeel_confirmed is falsy or _evenkeel_confirmed is not subset(_evenkeel_clusters)
      run_once: true

    - name: Reset the confirmed clusters
      when: _evenkeel_doomed | default('') in _evenkeel_confirmed
      block:
        - name: Reset clusters of hosts
          ansible.builtin.import_tasks: tasks/fleet.yml
          vars:
            _evenkeel_operation: reset

        - name: Remove the kind cluster from each host's engine
          ansible.builtin.include_role:
            name: evenkeel.kube.kind
            apply:
              become: true
          vars:
            _evenkeel_on_hosts: true
            _evenkeel_state: absent
          when: _evenkeel_distribution == 'kind'
