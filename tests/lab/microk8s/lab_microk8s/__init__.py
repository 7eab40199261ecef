"""A stand-in for the MicroK8s snap. See docs/contributing/microk8s-stand-in.md."""
