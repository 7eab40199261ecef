"""A stand-in for k3s that runs the real Kubernetes programs. See docs/k3s-stand-in.md."""
