---
# No option of the cluster has a default: an omitted one leaves an existing cluster as it is.
kind_name: "{{ evenkeel_cluster | default('evenkeel') }}"
kind_install_engine: false
