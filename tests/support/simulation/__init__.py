"""A model check: the real planners and steps run against simulated clusters, under crashes and faults."""
