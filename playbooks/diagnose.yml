---
- name: Write a redacted archive of each cluster, and name likely causes
  hosts: "{{ _evenkeel_container_hosts if evenkeel_hosts is defined else 'all,localhost' }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml, ../roles/fleet/vars/main.yml]
  vars:
    _evenkeel_chosen: "{{ _evenkeel_distribution | default(_evenkeel_local.implied[inventory_hostname]) | default('') }}"
    _evenkeel_of: "{{ _evenkeel_chosen or 'kind' }}"
    _evenkeel_role: >-
      {{ none if _evenkeel_distribution | default('kind') == 'kind'
         else 'control_plane' if fleet_groups.control_plane | intersect(group_names)
         else 'worker' if fleet_groups.worker | intersect(group_names) else none }}
    _evenkeel_is_local: "{{ ansible_connection | default('') | split('.') | last == 'local' }}"
    _evenkeel_in_fleet: >-
      {{ _evenkeel_role is truthy or (_evenkeel_distribution | default('') == 'kind' and inventory_hostname in groups.all) }}
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: diagnose

    - name: Check those of a cluster in containers
      evenkeel.kube.check_variables:
        scope: either
        name: diagnose
      register: _evenkeel_local
      when: _evenkeel_role is falsy and (evenkeel_hosts is defined or inventory_hostname == 'localhost')

    - name: Check the destination  # noqa: run-once[task] args[module]
      evenkeel.kube.fleet_diagnosis:
        phase: check
        variables:
          dest: "{{ evenkeel_dest | default('.') }}"
      run_once: true

    - name: Find the hosts of fleets
      ansible.builtin.set_fact:
        _evenkeel_listed: "{{ _evenkeel_in_fleet }}"

    # Discovery would pick the system's Python, which lacks the packages installed beside Ansible.
    - name: Use Ansible's own Python on the controller
      ansible.builtin.set_fact:
        ansible_python_interpreter: "{{ ansible_playbook_python }}"
      when:
        - _evenkeel_is_local
        - lookup('ansible.builtin.config', 'INTERPRETER_PYTHON') is match('auto')
        - ansible_python_interpreter is undefined

    - name: Collect  # noqa: args[module]
      evenkeel.kube.fleet_diagnosis:
        phase: collect
        variables:
          cluster: "{{ lookup('vars', _evenkeel_of ~ '_name', default=evenkeel_cluster | default('evenkeel')) }}"
          distribution: "{{ _evenkeel_chosen }}"
          role: "{{ _evenkeel_role }}"
          timeout: "{{ lookup('vars', _evenkeel_of ~ '_timeout', default=600) }}"
          connection:
            docker_host: >-
              {{ lookup('vars', _evenkeel_of ~ '_docker_host',
                        default=({'engine': kind_engine | default(none)} | evenkeel.kube.engine_host_options).docker_host | default('')) }}
            tls: "{{ lookup('vars', _evenkeel_of ~ '_tls', default=false) }}"
            validate_certs: "{{ lookup('vars', _evenkeel_of ~ '_validate_certs', default=false) }}"
            ca_path: "{{ lookup('vars', _evenkeel_of ~ '_ca_path', default='') }}"
            client_cert: "{{ lookup('vars', _evenkeel_of ~ '_client_cert', default='') }}"
            client_key: "{{ lookup('vars', _evenkeel_of ~ '_client_key', default='') }}"
      # As site does, except for an engine on the controller, which is the user's own.
      become: "{{ true if _evenkeel_role is truthy or (_evenkeel_listed and not _evenkeel_is_local and evenkeel_hosts is undefined) else omit }}"
      register: _evenkeel_collected
      when: >-
        _evenkeel_listed or evenkeel_hosts is defined
        or (inventory_hostname == 'localhost'
            and ansible_play_hosts | map('extract', hostvars, '_evenkeel_listed') | select | list is falsy)

    - name: Write the archives  # noqa: run-once[task] args[module]
      evenkeel.kube.fleet_diagnosis:
        phase: archive
        variables:
          dest: "{{ evenkeel_dest | default('.') }}"
          answer_ids: >-
            {{ ansible_play_hosts | map('extract', hostvars, '_evenkeel_collected')
               | selectattr('answer_id', 'defined') | map(attribute='answer_id') }}
      register: evenkeel_diagnosis
      run_once: true

    - name: Show what was found  # noqa: run-once[task]
      ansible.builtin.debug:
        msg:
          archive: "{{ 'not written in check mode' if ansible_check_mode else item.dest }}"
          healthy: "{{ item.cluster.healthy }}"
          problems: >-
            {{ item.problems | map(attribute='code') | map('regex_replace', '$', ':')
               | zip(item.problems | map(attribute='message'), item.problems | map(attribute='remedy')) | map('join', ' ') }}
      loop: "{{ evenkeel_diagnosis.archives }}"
      loop_control:
        label: "{{ item.cluster.name }}"
      run_once: true
