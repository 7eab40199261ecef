---
- name: Look for the cluster
  evenkeel.kube.cluster_info:
    cluster: "{{ lookup('vars', container_cluster_of ~ '_name') }}"
    timeout: "{{ lookup('vars', container_cluster_of ~ '_timeout', default=omit) }}"
    docker_host: "{{ container_cluster_options.docker_host | default(lookup('vars', container_cluster_of ~ '_docker_host', default=omit)) }}"
    tls: "{{ lookup('vars', container_cluster_of ~ '_tls', default=omit) }}"
    validate_certs: "{{ lookup('vars', container_cluster_of ~ '_validate_certs', default=omit) }}"
    ca_path: "{{ lookup('vars', container_cluster_of ~ '_ca_path', default=omit) }}"
    client_cert: "{{ lookup('vars', container_cluster_of ~ '_client_cert', default=omit) }}"
    client_key: "{{ lookup('vars', container_cluster_of ~ '_client_key', default=omit) }}"
  register: container_cluster_found

- name: Report that it is missing
  ansible.builtin.fail:
    msg: >-
      There is no cluster named '{{ container_cluster_found.cluster.name }}' to start.
      Check the name, or create it with evenkeel.kube.up.
  when: container_cluster_found.cluster.state == 'absent'
