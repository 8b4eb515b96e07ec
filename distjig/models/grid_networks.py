"""The models "sheet_lines" and "sheet_grids": two multilayer perceptrons of grid detection."""

import numpy as np

from distjig.core.arrays import FloatArray
from distjig.models.layers import run_mlp
from distjig.models.registry import load_weights

LAYER_WIDTHS = {"lines": (96, 32, 4), "grids": (48, 24, 1)}  # the outputs of each dense layer


def run_grid_network(name: str, features: FloatArray) -> FloatArray:
    """Return the outputs of the network "lines" or "grids" for the last axis of `features`."""
    weights = load_weights(f"sheet_{name}")
    outputs: FloatArray = run_mlp(np, weights, features, len(LAYER_WIDTHS[name]))
    return outputs
