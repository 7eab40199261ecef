---
- name: Check that an archive is named
  ansible.builtin.fail:
    msg: evenkeel_snapshot must name the archive, or a folder with a '/' at its end.
  when: _evenkeel_archive is falsy

# Discovery would pick the system's Python, which lacks the packages installed beside Ansible.
- name: Use Ansible's own Python on the controller
  ansible.builtin.set_fact:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  when:
    - ansible_connection | default('') | split('.') | last == 'local'
    - lookup('ansible.builtin.config', 'INTERPRETER_PYTHON') is match('auto')
    - ansible_python_interpreter is undefined

- name: "{{ 'Restore' if _evenkeel_operation == 'restore' else 'Back up' }} the cluster in containers"  # noqa: name[template]
  evenkeel.kube.snapshot:
    # Left unset, it lets an unfinished restore go on.
    force: "{{ true if evenkeel_force | default(false) | bool else omit }}"
  args: &options
    cluster: "{{ lookup('vars', _evenkeel_kind ~ '_name', default=evenkeel_cluster | default('evenkeel')) }}"
    path: "{{ _evenkeel_archive }}"
    state: "{{ 'restored' if _evenkeel_operation == 'restore' else 'present' }}"
    volumes: "{{ evenkeel_snapshot_volumes | default(omit) }}"
    images: "{{ evenkeel_snapshot_images | default(omit) }}"
    keep: "{{ evenkeel_keep | default(omit) }}"
    max_age: "{{ evenkeel_max_age | default(omit) }}"
    ignore_problems: "{{ evenkeel_ignore_problems | default(omit) }}"
    raise_limits: "{{ lookup('vars', _evenkeel_kind ~ '_raise_limits', default=omit) }}"
    timeout: "{{ lookup('vars', _evenkeel_kind ~ '_timeout', default=omit) }}"
    docker_host: "{{ lookup('vars', _evenkeel_kind ~ '_docker_host', default=_evenkeel_engine.docker_host | default(omit)) }}"
    tls: "{{ lookup('vars', _evenkeel_kind ~ '_tls', default=omit) }}"
    validate_certs: "{{ lookup('vars', _evenkeel_kind ~ '_validate_certs', default=omit) }}"
    ca_path: "{{ lookup('vars', _evenkeel_kind ~ '_ca_path', default=omit) }}"
    client_cert: "{{ lookup('vars', _evenkeel_kind ~ '_client_cert', default=omit) }}"
    client_key: "{{ lookup('vars', _evenkeel_kind ~ '_client_key', default=omit) }}"
  vars: &variables
    _evenkeel_kind: "{{ _evenkeel_distribution | default('kind') }}"
    _evenkeel_engine: "{{ {'engine': kind_engine | default(none) if _evenkeel_kind == 'kind' else none} | evenkeel.kube.engine_host_options }}"
    _evenkeel_refused: "{{ 'already_restored' in evenkeel_snapshot_result.problems | default([]) | map(attribute='code') }}"
  register: evenkeel_snapshot_result
  failed_when: evenkeel_snapshot_result is failed and not _evenkeel_refused

# A restore that only had to record its end had finished too, and the cluster may have been in use ever since.
- name: Restore again if the last restore of this archive had finished
  evenkeel.kube.snapshot:
    force: true
  args: *options
  vars: *variables
  register: _evenkeel_again
  when: >-
    _evenkeel_refused
    or evenkeel_snapshot_result.steps | map(attribute='action') | reject('in', ['load_images', 'await_workloads']) | list == ['record']

- name: Keep the result of that restore
  ansible.builtin.set_fact:
    evenkeel_snapshot_result: "{{ _evenkeel_again }}"
  when: _evenkeel_again is not skipped
