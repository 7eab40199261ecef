---
- name: Delete the lab's hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Delete them
      ansible.builtin.command: "{{ scenario_tests | quote }}/lab/hosts delete {{ scenario_cluster }}"
      changed_when: true
      when: not scenario_given

- name: Take all real machines
  ansible.builtin.import_playbook: enlist.yml
  vars:
    scenario_most: 1000
    scenario_late: 0
  when: scenario_given is truthy

- name: Take the cluster off them
  ansible.builtin.import_playbook: evenkeel.kube.reset
  vars:
    evenkeel_confirm: "{{ scenario_cluster }}"
  when: scenario_given is truthy
