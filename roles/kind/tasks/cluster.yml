---
# For the playbooks of clusters in containers, which have checked the variables.
- name: Manage the kind cluster
  ansible.builtin.import_role:
    name: evenkeel.kube.container_cluster
    rolespec_validate: false
  vars:
    container_cluster_of: kind
    container_cluster_checked: "{{ _evenkeel_found.options }}"
    container_cluster_options: "{{ _kind_options }}"

- name: Keep the result
  ansible.builtin.set_fact:
    kind_result: "{{ container_cluster_result }}"
