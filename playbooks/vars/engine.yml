---
# For the playbooks that run a module on a cluster in containers without a role.
_evenkeel_of: "{{ _evenkeel_distribution | default('kind') }}"
# Empty if no variable names a cluster.
_evenkeel_name: "{{ lookup('vars', _evenkeel_of ~ '_name', default=evenkeel_cluster | default('')) }}"
_evenkeel_engine_variables: >-
  {{ query('ansible.builtin.varnames', '^%s_(docker_host|tls|validate_certs|ca_path|client_cert|client_key|timeout)$' % _evenkeel_of) }}
_evenkeel_chosen_engine: "{{ {'engine': kind_engine | default(none) if _evenkeel_of == 'kind' else none} | evenkeel.kube.engine_host_options }}"
# The module's options for reaching the engine.
_evenkeel_engine: >-
  {{ _evenkeel_chosen_engine | dict2items | selectattr('key', 'eq', 'docker_host') | items2dict
     | combine(dict(_evenkeel_engine_variables | map('regex_replace', '^[^_]+_', '')
                    | zip(query('ansible.builtin.vars', *_evenkeel_engine_variables)))) }}
