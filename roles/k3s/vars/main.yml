---
# Only in an inventory that was written for k3s-ansible are names such as token and kubeconfig meant for k3s.
_k3s_ansible: >-
  {{ 'k3s_cluster' in group_names
     or query('ansible.builtin.varnames', _k3s_ansible_signs) is truthy
     or (('server' in group_names or 'agent' in group_names)
         and query('ansible.builtin.varnames', '^api_endpoint$') is truthy) }}
_k3s_ansible_signs: "^(extra_(server|agent)_args|(server|agent|registries)_config_yaml|extra_(service|install)_envs\
  |k3s_server_location|use_external_database|user_kubectl)$"

# The other role's variables may refer to what this host lacks.
_k3s_ansible_patterns:
  all: "^(token|api_(endpoint|port)|registries_config_yaml|airgap_dir|extra_(service|install)_envs|k3s_server_location\
    |systemd_dir|manage_firewall|kubeconfig|cluster_context|(server|agent)_group)$"
  server: ^(extra_server_args|server_config_yaml|extra_manifests|use_external_database|user_kubectl)$
  agent: ^(extra_agent_args|agent_config_yaml)$
_k3s_ansible_names: >-
  {{ query('ansible.builtin.varnames', _k3s_ansible_patterns.all,
           _k3s_ansible_patterns.server if fleet_groups.control_plane | intersect(group_names) else _k3s_ansible_patterns.agent) }}
_k3s_ansible_servers: "{{ fleet_groups.control_plane | select('in', groups) | map('extract', groups) | flatten | unique }}"

_k3s_ansible_inventory:
  # Unlike default(), this fails on a variable that is set but refers to an undefined one.
  variables: "{{ dict(_k3s_ansible_names | zip(query('ansible.builtin.vars', *_k3s_ansible_names))) }}"
  host: "{{ inventory_hostname }}"
  servers: >-
    {{ dict(_k3s_ansible_servers
            | zip(_k3s_ansible_servers | map('extract', hostvars, 'ansible_host') | map('default', ''))) }}
  interfaces: >-
    {{ ansible_facts.values() | select('mapping') | selectattr('device', 'defined') | selectattr('ipv4.address', 'defined')
       | items2dict(key_name='device', value_name='ipv4') }}
