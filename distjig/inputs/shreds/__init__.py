"""Segmentation and rectification of scanned shredder strips."""
