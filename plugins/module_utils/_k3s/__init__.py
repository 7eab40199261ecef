"""Facts about k3s that hold both in containers and on hosts."""
