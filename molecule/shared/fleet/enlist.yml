---
# Takes scenario_most, and scenario_late, which is how many of those to leave out.
- name: Put the machines into the groups of a fleet
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the machines
      ansible.builtin.command: ansible-inventory --list --inventory {{ scenario_machines | quote }}
      register: listed
      changed_when: false

    - name: Check that they can show a join, a reboot and an upgrade
      ansible.builtin.assert:
        that:
          - (listed.stdout | from_json)._meta.hostvars | length >= 3
          - scenario_releases.split() | unique | length == 2
        fail_msg: >-
          EVENKEEL_FLEET_INVENTORY must list three machines or more, each with variables, and EVENKEEL_FLEET_RELEASES
          must name the release to build and the one to upgrade to, such as "1.34/stable 1.35/stable".
        quiet: true

    - name: Add them
      ansible.builtin.add_host: "{{ item.1 | combine(own, {release_variable: scenario_releases.split()[0]}) }}"  # noqa: args[module]
      vars:
        machines: "{{ (listed.stdout | from_json)._meta.hostvars | dictsort }}"
        release_variable: "{{ 'k3s_version' if scenario_distribution == 'k3s' else 'microk8s_channel' }}"
        own:
          name: "{{ item.0 }}"
          groups: "{{ 'control_planes' if place < 3 else 'workers' }}"
          evenkeel_distribution: "{{ scenario_distribution }}"
          evenkeel_cluster: "{{ scenario_cluster }}"
      when: place < [scenario_most | int, machines | length] | min - scenario_late | int
      loop: "{{ machines }}"
      loop_control:
        index_var: place
        label: "{{ item.0 }}"
      changed_when: false
