---
- name: Prepare the host
  ansible.builtin.include_role:
    name: evenkeel.kube.preflight

- name: Run the role
  ansible.builtin.include_role:
    name: evenkeel.kube.kind
    apply:
      become: true
  vars:
    _evenkeel_on_hosts: true
  when: "'nodes' in _evenkeel_found.parts"
