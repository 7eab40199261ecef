"""The controller's part of a run on inventory hosts."""
