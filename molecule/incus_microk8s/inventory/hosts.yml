---
# The names and addresses differ from those of examples/incus, so that the scenario deletes no container of the example.
all:
  children:
    containers:
      vars:
        evenkeel_distribution: microk8s
        evenkeel_cluster: molecule-incus
        microk8s_kubeconfig: "{{ lookup('ansible.builtin.env', 'MOLECULE_EPHEMERAL_DIRECTORY') }}/kubeconfig.yaml"
        ansible_user: root
        ansible_python_interpreter: /usr/bin/python3

        incus_host: localhost
        incus_command: incus
        incus_image: images:debian/13
        incus_name: evenkeel-test
        incus_bridge_address: 10.214.0.1/24
        incus_public_key_file: ~/.ssh/id_ed25519.pub
        incus_known_hosts_file: ~/.ssh/known_hosts
      children:
        control_planes:
          hosts:
            molecule1:
              ansible_host: 10.214.0.11
        workers:
          hosts:
            molecule2:
              ansible_host: 10.214.0.12
            molecule3:
              ansible_host: 10.214.0.13
