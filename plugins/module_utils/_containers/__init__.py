"""Clusters whose nodes are containers on Docker or Podman."""
