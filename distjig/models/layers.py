"""The layers of all models, written once for NumPy (solving) and PyTorch (training).

The parameter `xp` is the module `numpy` or `torch`, and a `Tensor` is an array of that module.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

type Tensor = Any
type Weights = Mapping[str, Tensor]  # by layer name


def apply_dense(weights: Weights, inputs: Tensor, layer: int, prefix: str = "") -> Tensor:
    """Return the affine map of the last axis of `inputs` by "weight<layer>" and "bias<layer>"."""
    outputs = inputs @ weights[f"{prefix}weight{layer}"]
    outputs += weights[f"{prefix}bias{layer}"]
    return outputs


def apply_relu(xp: Any, values: Tensor) -> Tensor:
    """Return the elementwise maximum of `values` and 0. With NumPy it overwrites `values`."""
    if xp is np:
        return np.maximum(values, np.zeros(values.shape[-1], values.dtype), out=values)
    return values.relu()


def convert_to_float32(xp: Any, values: Tensor) -> Tensor:
    """Return `values` in single precision, which leaves the mixed precision of training."""
    return values.astype(np.float32, copy=False) if xp is np else values.float()


def apply_convolution(xp: Any, images: Tensor, kernel: Tensor, size: int, stride: int) -> Tensor:
    """Return the unpadded convolution of `images`, computed as a matrix product (im2col).

    `images` and the result have shape (image_count, height, width, channels), and `kernel` has
    shape (size * size * input_channels, output_channels).
    """
    if xp is np:
        patches = sliding_window_view(images, (size, size), (1, 2))[:, ::stride, ::stride]
    else:
        patches = images.unfold(1, size, stride).unfold(2, size, stride)
    rows = xp.moveaxis(patches, 3, 5).reshape(-1, kernel.shape[0])
    return (rows @ kernel).reshape(*patches.shape[:3], -1)


def run_mlp(
    xp: Any, weights: Weights, inputs: Tensor, layer_count: int, prefix: str = ""
) -> Tensor:
    """Return the outputs of `layer_count` dense layers with a ReLU between each two."""
    values = apply_dense(weights, inputs, 0, prefix)
    for layer in range(1, layer_count):
        values = apply_dense(weights, apply_relu(xp, values), layer, prefix)
    return values


def run_binary_classifier(xp: Any, weights: Weights, features: Tensor) -> Tensor:
    """Return a logit for each row of `features`, shape (row_count,).

    It is the sum of a linear model ("direct", "prior") and a perceptron with one tanh layer
    ("hidden", "offset", "out"). With a hidden width of 0 this is logistic regression.
    """
    hidden = xp.tanh(features @ weights["hidden"] + weights["offset"])
    return hidden @ weights["out"] + features @ weights["direct"] + weights["prior"]
