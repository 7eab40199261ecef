---
- name: Build a cluster, change it, restart it and show that nothing is lost
  hosts: localhost
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Create the cluster
      evenkeel.kube.cluster:
        name: demo

    - name: Add a host record
      evenkeel.kube.coredns_hosts: &record
        cluster: demo
        hosts:
          registry.example.test: 192.0.2.80

    - name: Add a node
      evenkeel.kube.node:
        cluster: demo
        name: demo-extra

    - name: Restart the cluster
      evenkeel.kube.cluster:
        name: demo
        state: restarted

    - name: Ask for the record again, which waits until every CoreDNS pod answers it
      evenkeel.kube.coredns_hosts: *record
      register: demo
      failed_when: demo is failed or demo is changed or not demo.cluster.healthy

    - name: Show the cluster
      ansible.builtin.debug:
        msg:
          healthy: "{{ demo.cluster.healthy }}"
          api: "{{ demo.cluster.api_url }}"
          ready_nodes: "{{ demo.cluster.nodes | selectattr('ready') | map(attribute='name') }}"
          records: "{{ demo.hosts }}"
