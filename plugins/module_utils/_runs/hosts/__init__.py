"""What runs on an inventory host: looking at it, and the steps of a fleet's plan."""
