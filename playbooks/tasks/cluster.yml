---
- name: Choose the role
  ansible.builtin.include_role:
    name: evenkeel.kube.{{ _evenkeel_of }}
    # Ansible prints even the tasks that it skips, so those for the engine's host are included only if they may run.
    tasks_from: "{{ 'main' if _evenkeel_of == 'kind' and _evenkeel_needs_host else 'cluster' }}"
    # check_variables has made the same check.
    rolespec_validate: false
  vars:
    ansible_python_interpreter: "{{ _evenkeel_found.python }}"
    k3s_runtime: container
    _evenkeel_of: "{{ _evenkeel_distribution | default('kind') }}"
    _evenkeel_any_distribution: "{{ _evenkeel_distribution is undefined }}"
    _evenkeel_concludes: true
    _evenkeel_needs_host: >-
      {{ kind_install_engine is defined or kind_expose_api is defined or kind_fetch_kubeconfig is defined
         or (evenkeel_hosts is defined and kind_tls_sans is defined) }}
