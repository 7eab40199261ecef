---
- name: Work on the clusters of the inventory
  when: _evenkeel_found.has_fleet
  block:
    - name: Find the archives
      ansible.builtin.import_tasks: archive.yml
      when: _evenkeel_distribution is defined

    - name: List the archives  # noqa: run-once[task]
      ansible.builtin.set_fact:
        _evenkeel_archives: >-
          {{ ansible_play_hosts | map('extract', hostvars) | selectattr('_evenkeel_use', 'defined')
             | map(attribute='_evenkeel_use') | unique }}
      run_once: true

    - name: Check that no other cluster has this archive
      evenkeel.kube.fleet:
        phase: refuse
        reason: >-
          The {{ _evenkeel_sharers | join(' and the ') }} would share {{ _evenkeel_archive }}.
          Give evenkeel_snapshot a folder, with a '/' at its end, or use --limit.
      vars:
        _evenkeel_sharers: >-
          {{ _evenkeel_archives | selectattr('path', 'eq', _evenkeel_use.path) | map(attribute='of') | reject('match', 'kind ') }}
      # That of a kind cluster is on its own host.
      when: _evenkeel_distribution | default('kind') != 'kind' and _evenkeel_archive is truthy and _evenkeel_sharers | length > 1

    - name: Work on clusters of hosts
      ansible.builtin.import_tasks: fleet.yml

    - name: Work on the kind cluster of each host's engine
      ansible.builtin.include_tasks:
        file: snapshot.yml
        apply:
          become: true
      when: _evenkeel_distribution | default('') == 'kind'
