"""k3s on the controller: the role's variables, and what each host should have. It may import from host/."""
