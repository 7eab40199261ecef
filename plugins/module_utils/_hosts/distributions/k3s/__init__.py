"""k3s as a binary and a systemd unit."""
