"""A stand-in for k3s that runs the real Kubernetes programs. See docs/contributing/k3s-stand-in.md."""
