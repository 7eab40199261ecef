---
- name: Manage the kind cluster
  ansible.builtin.import_role:
    name: evenkeel.kube.container_cluster
  vars:
    container_cluster_of: kind

- name: Keep the result
  ansible.builtin.set_fact:
    kind_result: "{{ container_cluster_result }}"
