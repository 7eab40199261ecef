"""A stand-in for the MicroK8s snap. See docs/microk8s-stand-in.md."""
