---
# What molecule_create and molecule_destroy must agree on.
ansible_connection: local
ansible_python_interpreter: "{{ ansible_playbook_python }}"
ansible_become: false

_evenkeel_scratch: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}"
_evenkeel_kubeconfig: "{{ _evenkeel_scratch }}/kubeconfig.yaml"
# Molecule gives every play this folder as an inventory, and leaves alone the files in it that are not its own.
_evenkeel_inventory: "{{ _evenkeel_scratch }}/inventory/evenkeel.yml"

# The digest tells projects apart, and runs that have a folder of their own. k3s takes 32 characters.
_evenkeel_scenario: "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_NAME') | lower | regex_replace('[^a-z0-9]+', '-') }}"
_evenkeel_digest: "{{ [lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_DIRECTORY'), _evenkeel_scratch] | join(' ') | hash('sha256') }}"
_evenkeel_name: "{{ evenkeel_cluster | default(['molecule', _evenkeel_scenario[:14] | trim('-'), _evenkeel_digest[:8]] | select | join('-')) }}"

_evenkeel_distribution: >-
  {{ evenkeel_distribution | default(lookup('ansible.builtin.env', 'EVENKEEL_DISTRIBUTION'))
     or ('k3s' if k3s_k3d_config is defined and kind_config is undefined else '') }}
_evenkeel_given: "{{ evenkeel_cluster_options | default({}, true) }}"

# The variables that evenkeel.kube.up reads work here too, for their own distribution. The roles themselves cannot
# serve: an option that they omit would not fall back to the ones given for both.
_evenkeel_role: "{{ 'k3s' if _evenkeel_distribution == 'k3s' else 'kind' }}"
_evenkeel_engine_names: [docker_host, tls, validate_certs, ca_path, client_cert, client_key]
_evenkeel_own_names: [name, distribution, state, kubeconfig, merge_kubeconfig]
_evenkeel_cluster_names:
  - version
  - image
  - balancer_image
  - subnet
  - network
  - api_address
  - api_port
  - tls_sans
  - ports
  - mounts
  - env
  - registries
  - manifests
  - upgrade_batch
  - upgrade_snapshots
  - recover
  - delete_local_data
  - ignore_disruption_budgets
  - wait
  - preflight
  - raise_limits
  - timeout
_evenkeel_variables: >-
  {{ query('ansible.builtin.varnames', '^%s_(config|k3d_config|%s)$'
           % (_evenkeel_role, (_evenkeel_engine_names + _evenkeel_own_names + _evenkeel_cluster_names) | join('|'))) }}
_evenkeel_options: >-
  {{ (_evenkeel_given if _evenkeel_given is mapping else {})
     | combine(dict(_evenkeel_variables | map('regex_replace', '^(kind_|k3s_k3d_|k3s_(?!config))', '')
                    | zip(query('ansible.builtin.vars', *_evenkeel_variables))),
               {'manifests': k3s_manifests.values() | list} if _evenkeel_role == 'k3s' and k3s_manifests | default(none) is mapping else {},
               _evenkeel_checked.options | default({})) }}
_evenkeel_engine: "{{ _evenkeel_options | dict2items | selectattr('key', 'in', _evenkeel_engine_names) | items2dict }}"

# A relative path starts at the scenario's folder, and not at that of this playbook.
_evenkeel_saved: >-
  {{ [lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_DIRECTORY'), evenkeel_snapshot | string | trim | expanduser] | path_join
     if evenkeel_snapshot | default('', true) is truthy else '' }}
_evenkeel_restore_options: >-
  {{ _evenkeel_options | dict2items
     | selectattr('key', 'in', _evenkeel_engine_names + ['ignore_problems', 'raise_limits', 'timeout']) | items2dict }}
