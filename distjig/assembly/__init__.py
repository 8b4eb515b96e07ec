"""Merging pieces into rigid components, within partitions of the bag."""
