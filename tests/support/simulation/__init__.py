"""A model check: the real planners run against simulated clusters, under crashes and faults."""
