---
- name: Check that each container is a Node that is ready
  hosts: control_planes[0]
  gather_facts: false
  tasks:
    - name: Ask Kubernetes itself
      ansible.builtin.command: /snap/bin/microk8s kubectl wait nodes --all --for condition=Ready --timeout 0 --output name
      register: ready
      changed_when: false

    - name: Compare the Nodes with the containers
      ansible.builtin.assert:
        that: ready.stdout_lines | map('basename') | sort == groups.containers | sort

- name: Check what only a container needs
  hosts: containers
  gather_facts: false
  tasks:
    - name: Read how the snap is mounted
      ansible.builtin.command: findmnt --noheadings --output FSTYPE --target /snap/microk8s/current/
      register: mounted
      changed_when: false

    - name: Read what snapd's AppArmor service runs at boot
      ansible.builtin.systemd_service:
        name: snapd.apparmor.service
      register: at_boot

    - name: Check both
      ansible.builtin.assert:
        that:
          - mounted.stdout is match('fuse')
          - at_boot.status.ExecStartPost | default('') is search('load-apparmor-profiles')
