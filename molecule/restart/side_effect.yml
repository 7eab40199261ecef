---
- name: Note the addresses before the restart
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Observe the running cluster
      evenkeel.kube.cluster_info:
        cluster: "{{ evenkeel_cluster }}"
      register: before

    - name: Keep the observation for the verifier
      ansible.builtin.copy:
        content: "{{ before.cluster | to_json }}"
        dest: "{{ scenario_scratch }}/before.json"
        mode: "0600"

- name: Stop the cluster
  ansible.builtin.import_playbook: evenkeel.kube.stop

- name: Make sure that there is something to start
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Observe the stopped cluster
      evenkeel.kube.cluster_info:
        cluster: "{{ evenkeel_cluster }}"
      register: between

    - name: Check that the cluster stopped
      ansible.builtin.assert:
        that: between.cluster.state == 'stopped'

- name: Start the cluster
  ansible.builtin.import_playbook: evenkeel.kube.start
