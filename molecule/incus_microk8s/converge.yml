---
- name: Build the cluster
  ansible.builtin.import_playbook: evenkeel.kube.site
