---
# Ansible prints all of a failed task's result on each host, so the result is kept by a task that succeeds.
- name: Keep the result of the failed run  # noqa: var-naming[no-jinja]
  ansible.builtin.set_fact:
    "{{ fleet_of }}_result": "{{ fleet_round.reports[fleet_failure.cluster] | combine(fleet_failure.result) }}"
  vars:
    fleet_failure: "{{ fleet_round.failures[inventory_hostname] }}"
  when: fleet_of != 'engine'

- name: Say why
  evenkeel.kube.fleet:
    phase: fail
    run: "{{ fleet_round.run }}"
