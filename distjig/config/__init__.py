"""User options, and the frozen parameters of each stage."""
