---
- name: Delete the containers, with all their data, and what launch.yml made for them
  hosts: containers
  gather_facts: false
  vars:
    incus: "{{ incus_command | quote }}"
  tasks:
    - name: Look for the container
      ansible.builtin.command: "{{ incus }} list --format json ^{{ inventory_hostname | quote }}$"
      delegate_to: "{{ incus_host }}"
      register: listed
      changed_when: false

    - name: Delete it, if it has the profile
      ansible.builtin.command: "{{ incus }} delete --force {{ inventory_hostname | quote }}"
      delegate_to: "{{ incus_host }}"
      when: incus_name in listed.stdout | from_json | map(attribute='profiles') | flatten
      changed_when: true

    - name: Forget its host key
      ansible.builtin.known_hosts:
        path: "{{ incus_known_hosts_file }}"
        name: "{{ hostvars[inventory_hostname].ansible_host }}"
        state: absent
      delegate_to: localhost
      throttle: 1

    - name: Delete the profile and the bridge, unless other containers use them  # noqa: run-once[task]
      ansible.builtin.command: "{{ incus }} {{ item }} delete {{ incus_name | quote }}"
      delegate_to: "{{ incus_host }}"
      run_once: true
      loop: [profile, network]
      register: deleted
      changed_when: deleted.rc == 0
      failed_when: deleted.rc != 0 and deleted.stderr is not search('not found|in use')
