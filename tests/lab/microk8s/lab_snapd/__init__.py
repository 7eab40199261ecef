"""A stand-in for snapd. See docs/contributing/microk8s-stand-in.md."""
