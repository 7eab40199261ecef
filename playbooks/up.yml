---
- name: Bring a cluster up
  hosts: "{{ _evenkeel_container_hosts }}"
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: containers
        name: up
      register: _evenkeel_found

    - name: Manage the cluster
      ansible.builtin.import_tasks: tasks/cluster.yml

    - name: Show how to reach the cluster
      ansible.builtin.debug:
        msg:
          - "API: {{ container_cluster_result.cluster.api_url }}"
          - export KUBECONFIG={{ container_cluster_result.cluster.kubeconfig | quote }}
      # In check mode, a cluster that is only planned has neither.
      when:
        - container_cluster_result.cluster.state != 'absent'
        - container_cluster_result.cluster.api_url | default(none) is truthy
        - container_cluster_result.cluster.kubeconfig | default(none) is truthy
