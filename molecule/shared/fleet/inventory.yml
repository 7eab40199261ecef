---
all:
  hosts:
    localhost:
      ansible_connection: local
      ansible_python_interpreter: "{{ ansible_playbook_python }}"
  vars:
    scenario_distribution: "{{ lookup('ansible.builtin.env', 'MOLECULE_SCENARIO_NAME') | replace('fleet_', '') }}"
    scenario_cluster: molecule-{{ scenario_distribution }}
    scenario_tests: "{{ lookup('ansible.builtin.env', 'MOLECULE_PROJECT_DIRECTORY') }}/tests"
    # Without an inventory of real machines, the lab makes some.
    scenario_given: "{{ lookup('ansible.builtin.env', 'EVENKEEL_FLEET_INVENTORY') }}"
    scenario_machines: "{{ scenario_given or lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') ~ '/machines.json' }}"
    # The release to build and the one to upgrade to.
    scenario_releases: >-
      {{ lookup('ansible.builtin.env', 'EVENKEEL_FLEET_RELEASES') or ('' if scenario_given else scenario_lab_releases[scenario_distribution]) }}
    scenario_lab_releases:
      k3s: v1.31.4+k3s1 v1.31.4+k3s2
      microk8s: 1.30/stable 1.31/stable
