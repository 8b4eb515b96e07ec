"""The algorithms that only the published methods use."""
