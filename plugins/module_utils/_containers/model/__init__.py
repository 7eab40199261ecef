"""The values that describe a cluster in containers: its spec, its record and what was observed. No I/O."""
