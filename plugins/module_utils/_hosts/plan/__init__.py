"""The planners, which turn hosts' specs and facts into steps or a refusal. No I/O."""
