"""Orientation, confidence, and checks of a result against its input images."""
