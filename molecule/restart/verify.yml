---
- name: Verify that the cluster survived the restart
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Check the cluster
      ansible.builtin.import_tasks: ../shared/tasks/verify_cluster.yml
      vars:
        expected_control_planes: 3
        expected_workers: 2

    - name: Check that addresses and etcd members are the same
      ansible.builtin.assert:
        that:
          - after.api_url == before.api_url
          - after.nodes | items2dict('name', 'address') == before.nodes | items2dict('name', 'address')
          - after.datastore.members | items2dict('name', 'id') == before.datastore.members | items2dict('name', 'id')
      vars:
        before: "{{ lookup('ansible.builtin.file', scenario_scratch ~ '/before.json') | from_json }}"
        after: "{{ observed.cluster }}"

    - name: Check the data and the host record
      ansible.builtin.import_tasks: ../shared/tasks/verify_seed.yml
