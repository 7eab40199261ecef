"""The values that describe a cluster of hosts: what its variables ask for and what each host reports. No I/O."""
