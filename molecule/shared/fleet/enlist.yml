---
# Takes scenario_most.
- name: Put the machines into the groups of a fleet
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Read the machines
      ansible.builtin.command: ansible-inventory --list --inventory {{ scenario_machines | quote }}
      register: listed
      changed_when: false

    - name: Add them
      ansible.builtin.add_host: "{{ item.1 | combine(own) }}"  # noqa: args[module]
      vars:
        machines: "{{ (listed.stdout | from_json)._meta.hostvars | dictsort }}"
        own:
          name: "{{ item.0 }}"
          groups: "{{ 'control_planes' if place < 3 else 'workers' }}"
          evenkeel_distribution: "{{ scenario_distribution }}"
          evenkeel_cluster: "{{ scenario_cluster }}"
      when: place < scenario_most | int
      loop: "{{ machines }}"
      loop_control:
        index_var: place
        label: "{{ item.0 }}"
      changed_when: false
