---
# Three k3s servers, of which any one may fail, and two agents.
#   ansible-playbook -i k3s-ha.yml evenkeel.kube.site
all:
  vars:
    ansible_user: ops
    evenkeel_distribution: k3s
    evenkeel_cluster: prod
    k3s_channel: stable
    k3s_config:
      disable: [traefik]
      servers:
        etcd-snapshot-retention: 10
      agents:
        kubelet-arg: [max-pods=200]
  children:
    control_planes:
      hosts:
        cp1: {ansible_host: 192.0.2.11}
        cp2: {ansible_host: 192.0.2.12}
        cp3: {ansible_host: 192.0.2.13}
    workers:
      hosts:
        w1: {ansible_host: 192.0.2.21}
        w2:
          ansible_host: 192.0.2.22
          evenkeel_labels: {example.com/workload: batch}
          evenkeel_taints: ["example.com/workload=batch:NoSchedule"]
