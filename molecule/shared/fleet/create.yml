---
- name: Make the hosts
  hosts: localhost
  gather_facts: false
  tasks:
    - name: Make them in the lab
      when: not scenario_given
      block:
        - name: Build the image with the stand-ins for snapd and two releases of MicroK8s
          ansible.builtin.command: "{{ scenario_tests | quote }}/lab/microk8s/image --older"
          register: image
          changed_when: true
          when: scenario_distribution == 'microk8s'

        - name: Start the hosts
          ansible.builtin.command: >-
            {{ scenario_tests | quote }}/lab/hosts create {{ scenario_cluster }} host1 host2 host3 host4 host5 host6
            {{ 'host7 host8 --image ' ~ image.stdout if scenario_distribution == 'microk8s' else '' }}
          changed_when: true

        - name: List them
          ansible.builtin.command: "{{ scenario_tests | quote }}/lab/hosts inventory {{ scenario_cluster }}"
          register: listed
          changed_when: false

        - name: Keep the list
          ansible.builtin.copy:
            content: "{{ listed.stdout }}"
            dest: "{{ scenario_machines }}"
            mode: "0600"
