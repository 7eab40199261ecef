"""Pure values and rules: what is wanted, what is observed, and the steps between them. No I/O."""
