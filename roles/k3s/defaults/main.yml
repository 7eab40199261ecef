---
# Nothing else has a default: an omitted option leaves an existing cluster as it is.
k3s_name: "{{ evenkeel_cluster | default('evenkeel') }}"
k3s_runtime: host
