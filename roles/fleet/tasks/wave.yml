---
- name: "{{ fleet_wave.title }}"  # noqa: args[module]
  evenkeel.kube.fleet_step:
    run: "{{ fleet_round.run }}"
    ticket: "{{ fleet_ticket }}"
  loop: "{{ fleet_wave.tickets.get(inventory_hostname, []) }}"
  loop_control:
    loop_var: fleet_ticket
    label: "{{ fleet_ticket.label }}"
  delegate_to: "{{ fleet_ticket['on'] }}"
  delegate_facts: true
  become: true
  register: fleet_step_result
  # A host whose step fails may still have to act for others. The report fails it.
  ignore_errors: true
