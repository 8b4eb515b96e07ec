"""The sharded k-nearest-neighbor search for each side's candidates."""
