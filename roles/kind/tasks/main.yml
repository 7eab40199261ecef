---
- name: Manage the kind cluster
  evenkeel.kube.cluster:
    distribution: kind
    name: "{{ kind_name }}"
    # A playbook named after a state sets _kind_state, so that not even an extra variable turns a stop into a delete.
    state: "{{ _kind_state | default(kind_state) | default(omit) }}"
    control_planes: "{{ kind_control_planes | default(omit) }}"
    workers: "{{ kind_workers | default(omit) }}"
    version: "{{ kind_version | default(omit) }}"
    image: "{{ kind_image | default(omit) }}"
    balancer_image: "{{ kind_balancer_image | default(omit) }}"
    subnet: "{{ kind_subnet | default(omit) }}"
    api_address: "{{ kind_api_address | default(omit) }}"
    api_port: "{{ kind_api_port | default(omit) }}"
    tls_sans: "{{ kind_tls_sans | default(omit) }}"
    ports: "{{ kind_ports | default(omit) }}"
    mounts: "{{ kind_mounts | default(omit) }}"
    env: "{{ kind_env | default(omit) }}"
    kubeconfig: "{{ kind_kubeconfig | default(omit) }}"
    merge_kubeconfig: "{{ kind_merge_kubeconfig | default(omit) }}"
    wait: "{{ kind_wait | default(omit) }}"
    preflight: "{{ kind_preflight | default(omit) }}"
    recover: "{{ kind_recover | default(omit) }}"
    delete_local_data: "{{ kind_delete_local_data | default(omit) }}"
    ignore_disruption_budgets: "{{ kind_ignore_disruption_budgets | default(omit) }}"
    timeout: "{{ kind_timeout | default(omit) }}"
    docker_host: "{{ kind_docker_host | default(omit) }}"
    tls: "{{ kind_tls | default(omit) }}"
    validate_certs: "{{ kind_validate_certs | default(omit) }}"
    ca_path: "{{ kind_ca_path | default(omit) }}"
    client_cert: "{{ kind_client_cert | default(omit) }}"
    client_key: "{{ kind_client_key | default(omit) }}"
  register: kind_result
