---
- name: Start an existing cluster
  hosts: "{{ evenkeel_hosts | default('localhost') }}"
  gather_facts: false
  vars:
    _kind_state: started
  pre_tasks:
    - name: Choose the interpreter
      ansible.builtin.import_tasks: tasks/interpreter.yml

    - name: Look for the cluster
      evenkeel.kube.cluster_info:
        cluster: "{{ kind_name }}"
        timeout: "{{ kind_timeout | default(omit) }}"
        docker_host: "{{ kind_docker_host | default(omit) }}"
        tls: "{{ kind_tls | default(omit) }}"
        validate_certs: "{{ kind_validate_certs | default(omit) }}"
        ca_path: "{{ kind_ca_path | default(omit) }}"
        client_cert: "{{ kind_client_cert | default(omit) }}"
        client_key: "{{ kind_client_key | default(omit) }}"
      register: _evenkeel_found

    - name: Refuse to create a cluster
      ansible.builtin.fail:
        msg: There is no cluster named '{{ kind_name }}' to start. Check the name, or create it with evenkeel.kube.up.
      when: _evenkeel_found.cluster.state == 'absent'
  roles:
    - role: evenkeel.kube.kind
