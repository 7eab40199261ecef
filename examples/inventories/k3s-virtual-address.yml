---
# k3s behind one address, which keepalived keeps on a server whose API is ready.
# The address must be free, and in the servers' subnet.
#   ansible-playbook -i k3s-virtual-address.yml evenkeel.kube.site
all:
  vars:
    ansible_user: ops
    evenkeel_distribution: k3s
    evenkeel_cluster: prod
    evenkeel_virtual_address: 192.0.2.10
  children:
    control_planes:
      hosts:
        cp1: {ansible_host: 192.0.2.11}
        cp2: {ansible_host: 192.0.2.12}
        cp3: {ansible_host: 192.0.2.13}
    workers:
      hosts:
        w1: {ansible_host: 192.0.2.21}
