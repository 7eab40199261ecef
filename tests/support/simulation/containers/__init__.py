"""A simulated container engine with one cluster, on which the real modules run."""
