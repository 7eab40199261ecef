"""One file per use case: observe, plan, apply."""
