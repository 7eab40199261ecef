---
- name: Remove the scenario's cluster
  ansible.builtin.import_playbook: evenkeel.kube.destroy
