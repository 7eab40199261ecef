"""What the distributions share on the controller: reading users' files and YAML."""
