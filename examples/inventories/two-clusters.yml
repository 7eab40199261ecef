---
# One group for each cluster gives its name and settings. control_planes and workers give the roles in both.
#   ansible-playbook -i two-clusters.yml evenkeel.kube.site
#   ansible-playbook -i two-clusters.yml evenkeel.kube.site --limit staging
all:
  vars:
    ansible_user: ops
  children:
    prod:
      vars:
        evenkeel_distribution: k3s
        evenkeel_cluster: prod
      hosts:
        prod-cp1: {ansible_host: 192.0.2.11}
        prod-cp2: {ansible_host: 192.0.2.12}
        prod-cp3: {ansible_host: 192.0.2.13}
        prod-w1: {ansible_host: 192.0.2.21}
    staging:
      vars:
        evenkeel_distribution: microk8s
        evenkeel_cluster: staging
        evenkeel_proxy: http://proxy.example.com:3128
      hosts:
        staging-cp1: {ansible_host: 198.51.100.11}
        staging-w1: {ansible_host: 198.51.100.21}
    control_planes:
      hosts:
        prod-cp[1:3]:
        staging-cp1:
    workers:
      hosts:
        prod-w1:
        staging-w1:
