---
- name: Stop a cluster and keep its data
  hosts: "{{ evenkeel_hosts | default('localhost') }}"
  gather_facts: false
  vars:
    _kind_state: stopped
  pre_tasks:
    - name: Choose the interpreter
      ansible.builtin.import_tasks: tasks/interpreter.yml
  roles:
    - role: evenkeel.kube.kind
