---
- name: Put the fleet through its life
  hosts: localhost
  gather_facts: false
  tasks:
    # They run the playbooks again and again, with --limit, --check and --forks, which a play cannot.
    - name: Run the fleet's tests on these hosts
      ansible.builtin.command:
        argv: [pytest, --exitfirst, --tb=short, "{{ scenario_tests }}/integration/test_fleet.py", -k, "{{ scenario_distribution }}"]
      environment:
        EVENKEEL_FLEET_INVENTORY: "{{ scenario_machines }}"
        EVENKEEL_FLEET_CLUSTER: "{{ scenario_cluster }}"
        EVENKEEL_FLEET_CONTROL: >-
          {{ lookup('ansible.builtin.env', 'EVENKEEL_FLEET_CONTROL') if scenario_given
             else scenario_tests | quote ~ '/lab/hosts {} ' ~ scenario_cluster }}
      register: tested
      changed_when: false

    - name: Show what passed, and what these hosts could not show
      ansible.builtin.debug:
        var: tested.stdout_lines
