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
    cluster: "{{ lookup('vars', _evenkeel_kind ~ '_name', default=evenkeel_cluster | default('evenkeel')) }}"
    path: "{{ _evenkeel_archive }}"
    state: "{{ 'restored' if _evenkeel_operation == 'restore' else 'present' }}"
    force: "{{ _evenkeel_operation == 'restore' or evenkeel_force | default(false) | bool }}"
    keep: "{{ evenkeel_keep | default(omit) }}"
    max_age: "{{ evenkeel_max_age | default(omit) }}"
    ignore_problems: "{{ evenkeel_ignore_problems | default(omit) }}"
    timeout: "{{ lookup('vars', _evenkeel_kind ~ '_timeout', default=omit) }}"
    docker_host: "{{ lookup('vars', _evenkeel_kind ~ '_docker_host', default=_evenkeel_engine.docker_host | default(omit)) }}"
    tls: "{{ lookup('vars', _evenkeel_kind ~ '_tls', default=omit) }}"
    validate_certs: "{{ lookup('vars', _evenkeel_kind ~ '_validate_certs', default=omit) }}"
    ca_path: "{{ lookup('vars', _evenkeel_kind ~ '_ca_path', default=omit) }}"
    client_cert: "{{ lookup('vars', _evenkeel_kind ~ '_client_cert', default=omit) }}"
    client_key: "{{ lookup('vars', _evenkeel_kind ~ '_client_key', default=omit) }}"
  vars:
    _evenkeel_kind: "{{ _evenkeel_distribution | default('kind') }}"
    _evenkeel_engine: "{{ {'engine': kind_engine | default(none) if _evenkeel_kind == 'kind' else none} | evenkeel.kube.engine_host_options }}"
  register: evenkeel_snapshot_result
