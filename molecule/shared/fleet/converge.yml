---
- name: Take up to three control planes and two workers
  ansible.builtin.import_playbook: enlist.yml
  vars:
    scenario_most: 5

- name: Build the cluster
  ansible.builtin.import_playbook: evenkeel.kube.site
