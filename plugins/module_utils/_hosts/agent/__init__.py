"""What runs on an inventory host: gathering its facts, and running the steps of a plan."""
