"""Checking the examples and links of the manual."""
