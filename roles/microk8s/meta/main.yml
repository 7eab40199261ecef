---
galaxy_info:
  author: The evenkeel.kube maintainers
  description: Build, grow and heal a MicroK8s cluster on inventory hosts.
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
