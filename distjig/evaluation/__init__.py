"""Accuracy metrics, and benchmark batches that compare methods on the same bags."""
