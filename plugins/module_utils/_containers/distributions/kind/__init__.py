"""kind: official kindest/node images, with kubeadm driven by us."""
