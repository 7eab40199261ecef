---
- name: Add a host record
  evenkeel.kube.coredns_hosts:
    cluster: "{{ evenkeel_cluster }}"
    hosts: "{{ {scenario_record.name: scenario_record.address} }}"

- name: Write a ConfigMap
  ansible.builtin.command:
    cmd: "{{ scenario_kubectl }} apply --filename -"
    stdin: "{{ manifest | to_json }}"
  vars:
    manifest:
      apiVersion: v1
      kind: ConfigMap
      metadata:
        name: survivor
      data:
        text: "{{ scenario_data }}"
  register: applied
  changed_when: "'unchanged' not in applied.stdout"
