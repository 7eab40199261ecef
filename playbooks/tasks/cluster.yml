---
# Discovery would pick the system's Python, which lacks the packages installed beside Ansible.
- name: Use Ansible's own Python on the controller
  ansible.builtin.set_fact:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  when:
    - ansible_connection | default('') | split('.') | last == 'local'
    - lookup('ansible.builtin.config', 'INTERPRETER_PYTHON') is match('auto')
    - ansible_python_interpreter is undefined

- name: Run the distribution's role
  ansible.builtin.include_role:
    name: evenkeel.kube.{{ _evenkeel_distribution | default('kind') }}
  vars:
    k3s_runtime: container
    _evenkeel_any_distribution: "{{ _evenkeel_distribution is undefined }}"
