---
- name: Check the variables
  evenkeel.kube.check_variables:
    scope: role
    name: kind
  register: _kind_checked

- name: Prepare the host's engine
  evenkeel.kube.engine_host:
    install: "{{ _kind_installs }}"
    engine: "{{ kind_engine | default(omit) }}"
    proxy: "{{ evenkeel_proxy | default(omit) if _kind_installs else omit }}"
    address: "{{ evenkeel_node_ip | default(omit) if _kind_exposes and kind_api_address is undefined else omit }}"
    docker_host: "{{ kind_docker_host | default(omit) }}"
    timeout: "{{ kind_timeout | default(omit) }}"
  register: _kind_host
  when: _kind_may_lack_engine or _kind_exposes or _kind_keeps_names

- name: Manage the kind cluster
  ansible.builtin.import_role:
    name: evenkeel.kube.container_cluster
    rolespec_validate: false
  vars:
    container_cluster_of: kind
    container_cluster_checked: "{{ _kind_checked.options }}"
    container_cluster_options: "{{ _kind_options }}"
  when: not _kind_may_lack_engine or _kind_host.ready

- name: Keep the result
  ansible.builtin.set_fact:
    kind_result: "{{ _kind_outcome }}"
    container_cluster_result: "{{ _kind_outcome }}" # noqa: var-naming[no-role-prefix]
  vars:
    _kind_outcome: "{{ _kind_without_engine if container_cluster_result.skipped | default(false) else container_cluster_result }}"
    _kind_without_engine:
      changed: "{{ _kind_host.changed }}"
      cluster: {name: "{{ kind_name }}", state: absent, healthy: false, api_url: null, kubeconfig: null, nodes: []}
      steps: "{{ _kind_host.steps }}"
      problems: []

- name: Keep the controller's kubeconfig
  ansible.builtin.include_tasks: kubeconfig.yml
  when:
    - _kind_fetches
    - kind_result.cluster.name is truthy
    - _kind_state == 'absent' or (_kind_runs and kind_result.cluster.state == 'started' and kind_result.cluster.kubeconfig is truthy)
