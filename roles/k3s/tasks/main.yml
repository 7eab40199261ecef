---
- name: Manage the cluster
  ansible.builtin.include_tasks: "{{ k3s_runtime }}.yml"
