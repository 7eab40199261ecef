---
# Takes control_planes and workers.
- name: Run the role of {{ evenkeel_distribution }}
  ansible.builtin.include_role:
    name: evenkeel.kube.{{ evenkeel_distribution }}
  vars:
    kind_control_planes: "{{ control_planes }}"
    kind_workers: "{{ workers }}"
    k3s_control_planes: "{{ control_planes }}"
    k3s_workers: "{{ workers }}"
