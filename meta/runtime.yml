---
requires_ansible: ">=2.19.0"
action_groups:
  all:
    - cluster
    - cluster_info
    - coredns_hosts
    - etcd_member
    - node
