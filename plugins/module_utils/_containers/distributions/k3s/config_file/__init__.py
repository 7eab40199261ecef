"""k3d's config files."""
