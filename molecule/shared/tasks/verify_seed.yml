---
- name: Read the ConfigMap
  ansible.builtin.command: "{{ scenario_kubectl }} get configmap survivor --output jsonpath={.data.text}"
  register: survivor
  changed_when: false

- name: Check that the data is intact
  ansible.builtin.assert:
    that: survivor.stdout == scenario_data

- name: Check that the host record resolves
  ansible.builtin.import_tasks: verify_lookup.yml
  vars:
    lookup_name: "{{ scenario_record.name }}"
    lookup_address: "{{ scenario_record.address }}"
