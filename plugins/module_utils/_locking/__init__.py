"""Locks that keep two tasks from changing one cluster at the same time."""
