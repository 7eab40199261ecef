"""k3s in containers, from the official rancher/k3s images."""
