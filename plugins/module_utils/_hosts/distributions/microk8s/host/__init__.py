"""MicroK8s on the host that runs the task. It needs only the standard library, and never imports from controller/."""
