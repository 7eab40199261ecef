"""Running a plan's steps on a cluster in containers."""
