"""What each step means on a kind node and on a k3s node."""
