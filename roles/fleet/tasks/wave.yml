---
- name: "{{ fleet_wave.title }}"  # noqa: args[module]
  evenkeel.kube.fleet_step:
    run: "{{ fleet_round.run }}"
    step: "{{ fleet_step }}"
  loop: "{{ fleet_wave.steps.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: fleet_step
    label: "{{ fleet_step.label }}"
  delegate_to: "{{ fleet_step['on'] }}"
  delegate_facts: true
  become: true
  register: fleet_step_result
  # A host whose step fails may still have to act for others. The report fails it.
  ignore_errors: true
