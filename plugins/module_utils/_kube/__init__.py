"""Clients of a live cluster: the Kubernetes API, its Nodes, etcd, CoreDNS and kubeconfig files."""
