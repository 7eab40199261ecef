"""Collecting evidence from a cluster in any state, and making one redacted archive of it."""
