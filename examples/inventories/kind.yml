---
# A kind cluster on each host's engine. The kubeconfigs are ~/.kube/evenkeel/ci@HOST.yaml on the controller.
#   ansible-playbook -i kind.yml evenkeel.kube.site
builders:
  vars:
    ansible_user: ops
    evenkeel_distribution: kind
    evenkeel_cluster: ci
    kind_install_engine: true
    kind_api_port: 6443
    kind_workers: 1
  hosts:
    builder1: {ansible_host: 192.0.2.31}
    builder2:
      ansible_host: 192.0.2.32
      kind_workers: 3
