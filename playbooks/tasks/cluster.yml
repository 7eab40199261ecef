---
- name: Run the distribution's role
  ansible.builtin.include_role:
    name: evenkeel.kube.{{ _evenkeel_distribution | default('kind') }}
  vars:
    ansible_python_interpreter: "{{ _evenkeel_found.python }}"
    k3s_runtime: container
    _evenkeel_any_distribution: "{{ _evenkeel_distribution is undefined }}"
