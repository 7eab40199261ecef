"""Distributions that run on inventory hosts. All of this needs only the standard library."""
