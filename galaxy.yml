---
namespace: evenkeel
name: kube
version: 0.3.0
readme: README.md
authors:
  - The evenkeel.kube maintainers
description: Build kind, k3s and MicroK8s clusters, and keep them alive through restarts, node changes and crashes.
license:
  - GPL-3.0-or-later
tags:
  - infrastructure
  - kubernetes
  - kind
  - k3s
  - microk8s
  - etcd
  - coredns
# Galaxy's tools demand a URL. This reserved name stands in until there is a public one.
repository: https://evenkeel.example/kube
build_ignore:
  - .*
  - "*.tar.gz"
  - Makefile
  - build
  # A project of its own, whose imports of our playbooks galaxy-importer cannot follow.
  - examples/molecule
  - molecule
  - pyproject.toml
  - tests
