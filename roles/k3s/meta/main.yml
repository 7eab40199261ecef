---
galaxy_info:
  author: The evenkeel.kube maintainers
  description: Manage a k3s cluster on inventory hosts, or on a Docker or Podman engine.
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
