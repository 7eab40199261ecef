---
# For the playbooks of clusters in containers, which have checked the variables.
- name: Manage the k3s cluster
  ansible.builtin.import_role:
    name: evenkeel.kube.container_cluster
    rolespec_validate: false
  vars:
    container_cluster_of: k3s
    container_cluster_checked: "{{ _evenkeel_found.options }}"

- name: Keep the result
  ansible.builtin.set_fact:
    k3s_result: "{{ container_cluster_result }}"
