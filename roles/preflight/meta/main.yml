---
galaxy_info:
  author: The evenkeel.kube maintainers
  description: Check and prepare hosts for Kubernetes.
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
