---
- name: Check the variables
  evenkeel.kube.check_variables:
    scope: role
    name: k3s
  register: _k3s_checked

- name: Manage the k3s cluster
  ansible.builtin.import_role:
    name: evenkeel.kube.container_cluster
    rolespec_validate: false
  vars:
    container_cluster_of: k3s
    container_cluster_checked: "{{ _k3s_checked.options }}"

- name: Keep the result
  ansible.builtin.set_fact:
    k3s_result: "{{ container_cluster_result }}"
