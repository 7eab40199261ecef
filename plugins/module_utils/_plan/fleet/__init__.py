"""The planner for clusters of inventory hosts."""
