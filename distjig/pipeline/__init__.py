"""Each method as a list of named stages, and the runner that times and checkpoints them."""
