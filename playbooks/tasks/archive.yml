---
- name: Find each cluster's archive
  ansible.builtin.set_fact:
    _evenkeel_archive: "{{ _evenkeel_file }}"
    _evenkeel_use:
      path: "{{ _evenkeel_file | expanduser | realpath }}"
      of: "{{ _evenkeel_kind }} cluster {{ _evenkeel_name }}"
  vars:
    _evenkeel_kind: "{{ _evenkeel_distribution | default('kind') }}"
    _evenkeel_name: "{{ lookup('vars', _evenkeel_kind ~ '_name', default=evenkeel_cluster | default('evenkeel')) }}"
    _evenkeel_path: "{{ evenkeel_snapshot | default('', true) | string | trim }}"
    _evenkeel_file: "{{ _evenkeel_path ~ _evenkeel_name ~ '.tar.gz' if _evenkeel_path is search('/$') else _evenkeel_path }}"
