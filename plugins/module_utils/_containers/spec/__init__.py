"""Turning a task's options, and the files that they name, into a spec."""
