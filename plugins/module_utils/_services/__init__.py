"""Clients for what runs in and around a cluster: etcd, the Kubernetes API, CoreDNS, the balancer."""
