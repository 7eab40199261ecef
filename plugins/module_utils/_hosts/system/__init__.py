"""The operating system of the host that runs the task: commands, files, systemd, the kernel and the firewall."""
