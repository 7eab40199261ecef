---
_kind_state: "{{ _evenkeel_state | default(kind_state | default('started')) }}"
_kind_runs: "{{ _kind_state not in ['stopped', 'absent'] }}"
_kind_on_hosts: "{{ _evenkeel_on_hosts | default(false) | bool }}"
_kind_installs: "{{ _kind_runs and kind_install_engine | bool }}"
_kind_exposes: "{{ _kind_runs and kind_expose_api | default(_kind_on_hosts) | bool }}"
# kind_tls_sans alone would take from the certificate the names that site gave it, when up or start runs on such a host.
_kind_keeps_names: >-
  {{ _kind_runs and evenkeel_hosts is defined and kind_tls_sans is defined and kind_expose_api is undefined
     and evenkeel_distribution | default('') == 'kind' and inventory_hostname in groups.all }}
_kind_fetches: "{{ kind_fetch_kubeconfig | default(_kind_on_hosts) | bool }}"
# A host that never got its engine has no cluster to remove.
_kind_may_lack_engine: "{{ _kind_installs or (_kind_state == 'absent' and (_kind_on_hosts or kind_install_engine | bool)) }}"
_kind_contact: "{{ ansible_host | default(inventory_hostname) }}"
_kind_given:
  engine: "{{ kind_engine | default(none) }}"
  docker_host: "{{ kind_docker_host | default(none) }}"
  expose: "{{ _kind_exposes }}"
  keep_names: "{{ _kind_keeps_names }}"
  api_address: "{{ kind_api_address | default(none) }}"
  tls_sans: "{{ kind_tls_sans | default(none) }}"
  env: "{{ kind_env | default(none) }}"
  contact: "{{ _kind_contact }}"
  address: "{{ _kind_host.address | default(none) }}"
  node_ip: "{{ evenkeel_node_ip | default(none) }}"
  proxy: "{{ evenkeel_proxy | default(none) if _kind_runs else none }}"
_kind_host_options: "{{ _kind_given | evenkeel.kube.engine_host_options }}"
# Loading the filter takes a tenth of a run that has nothing to change, and Jinja evaluates every variable that is named.
_kind_options: >-
  {{ lookup('vars', '_kind_host_options')
  if kind_engine is defined or evenkeel_proxy is defined or kind_expose_api is defined or _evenkeel_on_hosts is defined
  or evenkeel_hosts is defined
  else {'names': []} }}
