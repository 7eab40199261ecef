---
- name: Take up to three control planes and two workers, but for the last host, which joins later
  ansible.builtin.import_playbook: enlist.yml
  vars:
    scenario_most: 5
    scenario_late: 1

- name: Build the cluster
  ansible.builtin.import_playbook: evenkeel.kube.site
