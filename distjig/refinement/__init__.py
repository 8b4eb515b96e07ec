"""Optimizers that fill frames and improve the placements in them."""
