---
- name: Manage the cluster
  evenkeel.kube.cluster:
    # A playbook that is told no distribution acts on the cluster of that name, whichever it has.
    distribution: "{{ omit if _evenkeel_any_distribution | default(false) else container_cluster_of }}"
    name: "{{ lookup('vars', container_cluster_of ~ '_name') | default(omit, true) }}"
    config: "{{ k3s_k3d_config | default(omit) if container_cluster_of == 'k3s' else kind_config | default(omit) }}"
    # A playbook named after a state sets _evenkeel_state, so that not even an extra variable turns a stop into a delete.
    state: "{{ _evenkeel_state | default(lookup('vars', container_cluster_of ~ '_state', default=omit)) }}"
    create: "{{ not _evenkeel_must_exist | default(false) }}"
    k3s_config: "{{ k3s_config | default(omit) if container_cluster_of == 'k3s' else omit }}"
    control_planes: "{{ container_cluster_checked.control_planes | default(omit) }}"
    workers: "{{ container_cluster_checked.workers | default(omit) }}"
    version: "{{ lookup('vars', container_cluster_of ~ '_version', default=omit) }}"
    image: "{{ lookup('vars', container_cluster_of ~ '_image', default=omit) }}"
    balancer_image: "{{ lookup('vars', container_cluster_of ~ '_balancer_image', default=omit) }}"
    subnet: "{{ lookup('vars', container_cluster_of ~ '_subnet', default=omit) }}"
    network: "{{ lookup('vars', container_cluster_of ~ '_network', default=omit) }}"
    api_address: "{{ container_cluster_options.api_address | default(lookup('vars', container_cluster_of ~ '_api_address', default=omit)) }}"
    api_port: "{{ lookup('vars', container_cluster_of ~ '_api_port', default=omit) }}"
    tls_sans: "{{ container_cluster_options.tls_sans | default(lookup('vars', container_cluster_of ~ '_tls_sans', default=omit)) }}"
    ports: "{{ lookup('vars', container_cluster_of ~ '_ports', default=omit) }}"
    mounts: "{{ lookup('vars', container_cluster_of ~ '_mounts', default=omit) }}"
    env: "{{ container_cluster_options.env | default(lookup('vars', container_cluster_of ~ '_env', default=omit)) }}"
    registries: >-
      {{ _container_cluster_registries | from_yaml if _container_cluster_registries is string
      else omit if _container_cluster_registries is false else _container_cluster_registries }}
    # k3s_manifests is a mapping, as it is on hosts.
    manifests: "{{ (k3s_manifests | default({}, true)).values() | list if container_cluster_of == 'k3s' else kind_manifests | default(omit) }}"
    kubeconfig: "{{ lookup('vars', container_cluster_of ~ '_kubeconfig', default=omit) }}"
    merge_kubeconfig: "{{ lookup('vars', container_cluster_of ~ '_merge_kubeconfig', default=omit) }}"
    upgrade_batch: "{{ lookup('vars', container_cluster_of ~ '_upgrade_batch', default=omit) }}"
    upgrade_snapshots: "{{ lookup('vars', container_cluster_of ~ '_upgrade_snapshots', default=omit) }}"
    wait: "{{ lookup('vars', container_cluster_of ~ '_wait', default=omit) }}"
    preflight: "{{ lookup('vars', container_cluster_of ~ '_preflight', default=omit) }}"
    raise_limits: "{{ lookup('vars', container_cluster_of ~ '_raise_limits', default=omit) }}"
    recover: "{{ lookup('vars', container_cluster_of ~ '_recover', default=omit) }}"
    delete_local_data: "{{ lookup('vars', container_cluster_of ~ '_delete_local_data', default=omit) }}"
    ignore_disruption_budgets: "{{ lookup('vars', container_cluster_of ~ '_ignore_disruption_budgets', default=omit) }}"
    ignore_problems: "{{ container_cluster_checked.ignore_problems | default(omit) }}"
    timeout: "{{ lookup('vars', container_cluster_of ~ '_timeout', default=omit) }}"
    docker_host: "{{ container_cluster_options.docker_host | default(lookup('vars', container_cluster_of ~ '_docker_host', default=omit)) }}"
    tls: "{{ lookup('vars', container_cluster_of ~ '_tls', default=omit) }}"
    validate_certs: "{{ lookup('vars', container_cluster_of ~ '_validate_certs', default=omit) }}"
    ca_path: "{{ lookup('vars', container_cluster_of ~ '_ca_path', default=omit) }}"
    client_cert: "{{ lookup('vars', container_cluster_of ~ '_client_cert', default=omit) }}"
    client_key: "{{ lookup('vars', container_cluster_of ~ '_client_key', default=omit) }}"
  vars:
    _container_cluster_registries: "{{ lookup('vars', container_cluster_of ~ '_registries', default=false) }}"
  register: container_cluster_result
