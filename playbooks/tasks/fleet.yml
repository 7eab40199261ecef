---
# Ansible templates a name in its main process, so later tasks inherit the filters and tests that this one loads.
- name: Run the role of {{ 'the host' if ansible_play_batch | length is eq 1 else 'each host' }}
  ansible.builtin.include_role:
    name: evenkeel.kube.{{ _evenkeel_distribution }}
    # The role's first step makes the same check, with a shorter message.
    rolespec_validate: false
  vars:
    k3s_runtime: host
    _evenkeel_parts: "{{ _evenkeel_found.parts }}"
  when: _evenkeel_distribution | default('') in ['k3s', 'microk8s']
