---
- name: Read the clusters
  evenkeel.kube.cluster_info:
    cluster: "{{ _evenkeel_name or omit }}"
  module_defaults:
    evenkeel.kube.cluster_info: "{{ _evenkeel_engine }}"
  vars:
    ansible_python_interpreter: "{{ _evenkeel_found.python }}"
    _evenkeel_concludes: true
