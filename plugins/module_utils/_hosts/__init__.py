"""Clusters whose nodes are inventory hosts. What runs on a host needs only the standard library."""
