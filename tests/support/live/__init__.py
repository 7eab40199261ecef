"""Helpers for the tests on real clusters."""
