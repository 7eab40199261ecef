"""The only code that knows Ansible: argument specs in, results out."""
