"""Values and rules that hold for any cluster, in containers or on hosts. Nothing here does I/O."""
