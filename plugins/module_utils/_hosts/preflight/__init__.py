"""Judging whether hosts can carry a cluster, and what they must be given first. No I/O."""
