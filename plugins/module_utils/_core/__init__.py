"""What any part of the collection needs: errors, the deadline, command results, secrets, time, YAML and progress."""
