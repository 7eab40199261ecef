---
# Takes scenario_test_file. The tests run the playbooks while a client writes, and with options that a play cannot give.
- name: Run on these hosts the tests in {{ scenario_test_file }}
  ansible.builtin.command:
    argv: [pytest, --exitfirst, --tb=short, "{{ scenario_tests }}/integration/{{ scenario_test_file }}", -k, "{{ scenario_distribution }}"]
  environment:
    EVENKEEL_FLEET_INVENTORY: "{{ scenario_machines }}"
    EVENKEEL_FLEET_CLUSTER: "{{ scenario_cluster }}"
    EVENKEEL_FLEET_RELEASES: "{{ scenario_releases }}"
    EVENKEEL_FLEET_CONTROL: >-
      {{ lookup('ansible.builtin.env', 'EVENKEEL_FLEET_CONTROL') if scenario_given
         else scenario_tests | quote ~ '/lab/hosts {} ' ~ scenario_cluster }}
  register: tested
  changed_when: false

- name: Show what passed, and what these hosts could not show
  ansible.builtin.debug:
    var: tested.stdout_lines
