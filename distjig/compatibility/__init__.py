"""Compatibility measures: a descriptor for each side, and a score for each pair of sides."""
