"""Checks whether hosts can run a cluster, and works out what they must be given first. No I/O."""
