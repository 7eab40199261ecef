"""Reading the live state of a cluster in containers."""
