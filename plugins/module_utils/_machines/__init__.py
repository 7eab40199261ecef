"""Running commands and moving files on machines, always under a deadline."""
