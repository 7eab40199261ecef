---
- name: Gather the facts that the variables of k3s-ansible may use
  ansible.builtin.setup:
  ignore_unreachable: true
  when: _k3s_ansible and ansible_facts.interfaces is undefined

- name: Manage the cluster on hosts
  ansible.builtin.import_role:
    name: evenkeel.kube.fleet
    rolespec_validate: false
  vars:
    fleet_of: k3s
    fleet_options:
      name: "{{ k3s_name }}"
      state: "{{ k3s_state | default(none) }}"
      version: "{{ k3s_version | default(none) }}"
      channel: "{{ k3s_channel | default(none) }}"
      airgap_dir: "{{ k3s_airgap_dir | default(none) }}"
      releases_url: "{{ k3s_releases_url | default(none) }}"
      channels_url: "{{ k3s_channels_url | default(none) }}"
      config: "{{ k3s_config | default(none) }}"
      registries: "{{ k3s_registries | default(none) }}"
      manifests: "{{ k3s_manifests | default(none) }}"
      env: "{{ k3s_env | default(none) }}"
      user_kubectl: "{{ k3s_user_kubectl | bool if k3s_user_kubectl is defined else none }}"
      login_user: "{{ ansible_user | default(none) }}"
      token: "{{ k3s_token | default(none) }}"
      tls_sans: "{{ k3s_tls_sans | default(none) }}"
      api_endpoint: "{{ k3s_api_endpoint | default(none) }}"
      kubeconfig: "{{ k3s_kubeconfig | default(none) }}"
      merge_kubeconfig: "{{ k3s_merge_kubeconfig | bool if k3s_merge_kubeconfig is defined else none }}"
      preflight: "{{ k3s_preflight | default(true) | bool }}"
      timeout: "{{ k3s_timeout | default(none) }}"
      k3s_ansible: "{{ _k3s_ansible_inventory if _k3s_ansible else none }}"

- name: Report
  evenkeel.kube.fleet:
    phase: report
    run: "{{ fleet_round.run }}"
  register: k3s_result
