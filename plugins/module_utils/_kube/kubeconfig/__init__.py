"""Kubeconfig files on the machine that runs the task."""
