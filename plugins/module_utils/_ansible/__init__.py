"""The only code that uses AnsibleModule. It parses a module's options and returns its result."""
