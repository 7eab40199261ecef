---
galaxy_info:
  author: The evenkeel.kube maintainers
  description: What the roles kind and k3s share. Use one of those.
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
