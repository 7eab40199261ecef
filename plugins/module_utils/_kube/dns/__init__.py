"""Host records in CoreDNS: reading its configuration, changing it, and checking its answers."""
