---
galaxy_info:
  author: The evenkeel.kube maintainers
  description: What the roles k3s, microk8s and preflight share on hosts. Use one of those.
  license: GPL-3.0-or-later
  min_ansible_version: "2.19"
dependencies: []
