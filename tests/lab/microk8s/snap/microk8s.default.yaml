---
version: 0.1.0
addons:
  - name: dns
extraKubeletArgs:
  --cluster-dns: 10.152.183.10
  --cluster-domain: cluster.local
