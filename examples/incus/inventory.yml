---
# MicroK8s in three system containers on this machine's Incus. From this folder:
#
#   ansible-playbook -i inventory.yml launch.yml
#   ansible-playbook -i inventory.yml evenkeel.kube.site
#   ansible-playbook -i inventory.yml delete.yml
all:
  children:
    containers:
      vars:
        evenkeel_distribution: microk8s
        evenkeel_cluster: incus
        ansible_user: root
        ansible_python_interpreter: /usr/bin/python3

        incus_host: localhost
        incus_command: incus
        incus_image: images:debian/13
        # The name of both the profile and the bridge that launch.yml makes.
        incus_name: evenkeel
        incus_bridge_address: 10.213.0.1/24
        incus_public_key_file: ~/.ssh/id_ed25519.pub
        incus_known_hosts_file: ~/.ssh/known_hosts
      children:
        control_planes:
          hosts:
            node1:
              ansible_host: 10.213.0.11
            node2:
              ansible_host: 10.213.0.12
            node3:
              ansible_host: 10.213.0.13
