"""The hierarchical clustering of components into sources, and the evidence that it uses."""
