---
- name: Load images into a cluster
  hosts: "{{ _evenkeel_container_hosts }}"
  gather_facts: false
  vars_files: [vars/hosts.yml, vars/engine.yml]
  tasks:
    - name: Check the variables
      evenkeel.kube.check_variables:
        scope: containers
        name: load
      register: _evenkeel_found

    - name: Load the images
      evenkeel.kube.image:
        cluster: "{{ _evenkeel_name or 'evenkeel' }}"
        name: "{{ _evenkeel_found.images }}"
      module_defaults:
        evenkeel.kube.image: "{{ _evenkeel_engine }}"
      vars:
        ansible_python_interpreter: "{{ _evenkeel_found.python }}"
        _evenkeel_concludes: true
