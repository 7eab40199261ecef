"""Reading and checking the variables of the playbooks and roles, on the controller."""
