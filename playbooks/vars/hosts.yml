---
# A play without hosts would succeed. So it falls back to localhost, where check_variables says what is missing.
_evenkeel_fleet_hosts: >-
  {{ 'all' if groups.all else 'localhost' if ansible_limit is undefined
     else undef(hint='The inventory has no hosts. Give one with -i.') }}
_evenkeel_container_hosts: >-
  {{ evenkeel_hosts if evenkeel_hosts is defined and query('ansible.builtin.inventory_hostnames', evenkeel_hosts) else 'localhost' }}

# Undefined for a host that neither states nor implies one.
_evenkeel_distribution: "{{ evenkeel_distribution | default(_evenkeel_found.implied[inventory_hostname]) }}"
