"""The only part of module_utils that imports Ansible. It parses a module's options and returns its result."""
