---
- name: Launch a system container for each host, and let Ansible log in to it
  hosts: containers
  gather_facts: false
  vars:
    incus: "{{ incus_command | quote }}"
    container: "{{ inventory_hostname | quote }}"
  tasks:
    - name: Make the bridge and the profile  # noqa: run-once[task]
      run_once: true
      delegate_to: "{{ incus_host }}"
      block:
        - name: Make the bridge
          ansible.builtin.command: >-
            {{ incus }} network create {{ incus_name | quote }}
            ipv4.address={{ incus_bridge_address | quote }} ipv4.nat=true ipv6.address=none
          register: bridge
          changed_when: bridge.rc == 0
          failed_when: bridge.rc != 0 and 'already exists' not in bridge.stderr

        - name: Make the profile
          ansible.builtin.command:
            cmd: "{{ incus }} profile create {{ incus_name | quote }}"
            stdin: "{}"
          register: profile
          changed_when: profile.rc == 0
          failed_when: profile.rc != 0 and 'already exists' not in profile.stderr

        - name: Read the profile
          ansible.builtin.command: "{{ incus }} profile show {{ incus_name | quote }}"
          register: shown
          changed_when: false

        - name: Fill the profile
          ansible.builtin.command:
            cmd: "{{ incus }} profile edit {{ incus_name | quote }}"
            stdin: "{{ wanted | to_json }}"
          vars:
            nic:
              devices:
                eth0: {type: nic, name: eth0, network: "{{ incus_name }}"}
            wanted: "{{ lookup('ansible.builtin.file', 'profile.yaml') | from_yaml | combine(nic, recursive=true) }}"
            found: "{{ shown.stdout | from_yaml }}"
          when: found.config != wanted.config or found.devices != wanted.devices
          changed_when: true

    - name: Launch the containers
      delegate_to: "{{ incus_host }}"
      vars:
        # A task's own ansible_host would be that of the host that it is delegated to.
        address: "{{ hostvars[inventory_hostname].ansible_host }}"
      block:
        - name: Look for the container
          ansible.builtin.command: "{{ incus }} list --format json ^{{ container }}$"
          register: listed
          changed_when: false

        - name: Leave a container of the same name alone
          ansible.builtin.assert:
            that: incus_name in item.profiles
            fail_msg: There is a container {{ inventory_hostname }} already, without the profile {{ incus_name }}. Choose another name.
            quiet: true
          loop: "{{ listed.stdout | from_json }}"
          loop_control:
            label: "{{ item.name }}"

        - name: Launch it
          ansible.builtin.command:
            cmd: >-
              {{ incus }} launch --quiet {{ incus_image | quote }} {{ container }}
              --profile default --profile {{ incus_name | quote }} --device eth0,ipv4.address={{ address | quote }}
            stdin: "{}"
          when: listed.stdout | from_json == []
          changed_when: true

        - name: Start it
          ansible.builtin.command: "{{ incus }} start {{ container }}"
          when: listed.stdout | from_json | map(attribute='status') | list == ['Stopped']
          changed_when: true

        - name: Wait for its address
          ansible.builtin.command: "{{ incus }} list --format csv --columns 4 ^{{ container }}$"
          register: addresses
          until: address ~ ' (eth0)' in addresses.stdout
          retries: 60
          delay: 2
          changed_when: false

        - name: Give it sshd, Python, sudo and your key
          ansible.builtin.command:
            argv: ["{{ incus_command }}", exec, "{{ inventory_hostname }}", --, sh, -es, --, "{{ key }}"]
            stdin: "{{ lookup('ansible.builtin.file', 'prepare.sh') }}"
          vars:
            key: "{{ lookup('ansible.builtin.file', incus_public_key_file | expanduser) }}"
          register: prepared
          changed_when: prepared.stdout != ''

        - name: Read its host key
          ansible.builtin.command: "{{ incus }} exec {{ container }} -- cat /etc/ssh/ssh_host_ed25519_key.pub"
          register: host_key
          changed_when: false

    - name: Trust that key
      ansible.builtin.known_hosts:
        path: "{{ incus_known_hosts_file }}"
        name: "{{ hostvars[inventory_hostname].ansible_host }}"
        key: "{{ hostvars[inventory_hostname].ansible_host }} {{ host_key.stdout.split()[:2] | join(' ') }}"
      delegate_to: localhost
      throttle: 1

    - name: Log in
      ansible.builtin.wait_for_connection:
        timeout: 300
