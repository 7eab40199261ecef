---
- name: Read the variables
  evenkeel.kube.fleet:
    phase: read
    variables:
      distribution: "{{ fleet_of }}"
      options: "{{ fleet_options }}"
      host:
        role: >-
          {{ 'control_plane' if fleet_groups.control_plane | intersect(group_names)
             else 'worker' if fleet_groups.worker | intersect(group_names) else none }}
        groups: "{{ fleet_groups.control_plane + fleet_groups.worker }}"
        contact: "{{ ansible_host | default(inventory_hostname) }}"
        address: "{{ evenkeel_node_ip | default(none) }}"
        virtual_address: "{{ evenkeel_virtual_address | default(none) }}"
        labels: "{{ evenkeel_labels | default(none) }}"
        taints: "{{ evenkeel_taints | default(none) }}"
        proxy: "{{ evenkeel_proxy | default(none) }}"
      run:
        # Only a playbook named after an operation sets it.
        operation: "{{ _evenkeel_operation | default('site') }}"
        batch: "{{ evenkeel_batch | default(1) }}"
        recover: "{{ evenkeel_recover | default(false) | bool }}"
        remove: "{{ evenkeel_remove | default([]) }}"
        snapshot: "{{ _evenkeel_archive | default(none) }}"
        force: "{{ evenkeel_force | default(false) | bool }}"
        keep: "{{ evenkeel_keep | default(none) }}"
        max_age: "{{ evenkeel_max_age | default(none) }}"
        ignore_problems: "{{ evenkeel_ignore_problems | default([]) }}"
        drain: "{{ evenkeel_drain | default(true) | bool }}"
        delete_local_data: "{{ evenkeel_delete_local_data | default(false) | bool }}"
        ignore_disruption_budgets: "{{ evenkeel_ignore_disruption_budgets | default(false) | bool }}"

- name: Find the hosts of each cluster  # noqa: run-once[task]
  evenkeel.kube.fleet:
    phase: begin
    variables:
      distribution: "{{ fleet_of }}"
      groups: "{{ fleet_groups }}"
  run_once: true
  register: fleet_round

- name: Observe
  ansible.builtin.import_tasks: wave.yml
  vars:
    fleet_wave: "{{ fleet_round.waves[0] }}"

- name: Plan and carry out
  ansible.builtin.import_tasks: round.yml
