---
# Nothing else has a default: an omitted option leaves an existing cluster as it is.
microk8s_name: "{{ evenkeel_cluster | default('evenkeel') }}"
microk8s_hold: true
