"""What a person reads while a module or a playbook for containers runs: steps, the cluster, and a failure."""
