"""The planners, which turn a spec and an observation into steps or a refusal. No I/O."""
