---
- name: Check the distribution
  ansible.builtin.fail:
    msg: evenkeel_distribution is '{{ evenkeel_distribution }}', and it is one of k3s, microk8s and kind.
  when: evenkeel_distribution | default('k3s') not in ['k3s', 'microk8s', 'kind']

- name: Run the distribution's role
  ansible.builtin.include_role:
    name: evenkeel.kube.{{ evenkeel_distribution }}
  vars:
    k3s_runtime: host
  when: evenkeel_distribution | default('') in ['k3s', 'microk8s']
