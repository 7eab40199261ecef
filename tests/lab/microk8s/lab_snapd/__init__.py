"""A stand-in for snapd. See docs/microk8s-stand-in.md."""
