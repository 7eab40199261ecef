"""What the readers of config files share."""
