---
- name: Build, grow and heal the clusters of the inventory
  hosts: "{{ _evenkeel_fleet_hosts }}"
  strategy: linear
  gather_facts: false
  vars_files: [vars/hosts.yml]
  tasks:
    - name: Check the variables and the tags
      ansible.builtin.import_tasks: tasks/begin.yml
      vars:
        _evenkeel_playbook: site

    # The planner does the parts that the tags select. This shows them to --list-tags.
    - name: Offer the tags
      ansible.builtin.import_tasks: tasks/tags.yml
      tags: [preflight, nodes, addons, labels, kubeconfig]

    - name: Manage clusters of hosts
      ansible.builtin.import_tasks: tasks/fleet.yml
      tags: always

    - name: Manage a kind cluster on each host's engine
      # Included tasks inherit a block's tags, and not those of the include.
      tags: always
      block:
        - name: Prepare the host and run the role
          ansible.builtin.include_tasks: tasks/kind_on_hosts.yml
          when: _evenkeel_distribution | default('') == 'kind'
