---
# MicroK8s on three control planes and two workers.
#   ansible-playbook -i microk8s.yml evenkeel.kube.site
all:
  vars:
    ansible_user: ubuntu
    evenkeel_distribution: microk8s
    evenkeel_cluster: office
    microk8s_channel: 1.35/stable
    microk8s_users: [ubuntu]
    microk8s_addons:
      rbac: true
      metallb: 192.0.2.240-192.0.2.250
  children:
    control_planes:
      hosts:
        cp1: {ansible_host: 192.0.2.11}
        cp2: {ansible_host: 192.0.2.12}
        cp3: {ansible_host: 192.0.2.13}
    workers:
      hosts:
        w1: {ansible_host: 192.0.2.21}
        w2: {ansible_host: 192.0.2.22}
