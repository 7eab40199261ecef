"""MicroK8s, as a snap on an inventory host."""
