"""The container engine, its containers, and the balancer and registry that run beside the nodes."""
