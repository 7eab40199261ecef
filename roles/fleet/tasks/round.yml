---
- name: Plan  # noqa: run-once[task]
  evenkeel.kube.fleet:
    phase: plan
    run: "{{ fleet_round.run }}"
  run_once: true
  register: fleet_round

- name: Carry out the plan
  ansible.builtin.include_tasks: "{{ 'waves.yml' if fleet_round.waves else 'failure.yml' }}"
  when: fleet_round.waves != [] or inventory_hostname in fleet_round.failures
