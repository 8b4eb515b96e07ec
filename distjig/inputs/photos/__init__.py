"""Segmentation and rectification of tiles photographed on a plain background."""
