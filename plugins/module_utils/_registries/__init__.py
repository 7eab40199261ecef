"""Mirrors, credentials and certificates for image registries, and containerd's files for them."""
