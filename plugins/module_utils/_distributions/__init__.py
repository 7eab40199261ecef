"""What each step means on one machine, for each distribution."""
