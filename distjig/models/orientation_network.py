"""The model "orientation": a convolutional network that scores how upright a view looks.

All rotations of a view are scored with the same weights, so the result is equivariant to rotation.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from distjig.core.arrays import FloatArray
from distjig.models.layers import Tensor, Weights, apply_convolution, apply_relu

CONVOLUTION_LAYERS = (
    (4, 2, 24),
    (3, 2, 48),
    (3, 2, 64),
)  # kernel size, stride and channel count of each
# The vertical center of each row of the last layer, as a fraction of the view's height.
BAND_POSITIONS = np.array([0.25, 0.5, 0.75], np.float32)
_LUMA = np.array([0.3, 0.59, 0.11])
# The input channels: luma to be standardized, absolute luma, blue difference, red difference.
RGB_TO_CHANNELS = np.array(
    [_LUMA, _LUMA / 80, ([0, 0, 1] - _LUMA) / 40, ([1, 0, 0] - _LUMA) / 40], np.float32
)
_CONTRAST_FLOOR = 6.0  # added to the standard deviation of the luma, in 8-bit levels
_MID_GRAY = 1.5  # in the units of the absolute luma channel


def normalize_views(pixels: FloatArray) -> FloatArray:
    """Convert RGB views (view_count, 3, height, width) to inputs (view_count, height, width, 4)."""
    view_count, _, height, width = pixels.shape
    channels = RGB_TO_CHANNELS @ pixels.reshape(view_count, 3, -1)
    luma = channels[:, 0] - channels[:, 0].mean(1, keepdims=True)
    channels[:, 0] = luma / (luma.std(1, keepdims=True) + _CONTRAST_FLOOR)
    channels[:, 1] -= _MID_GRAY
    return np.ascontiguousarray(channels.swapaxes(1, 2)).reshape(view_count, height, width, -1)


def build_inputs(
    pixels: FloatArray, extents: FloatArray, rotation_step: int
) -> tuple[FloatArray, FloatArray]:
    """Return the `views` and `band_heights` of `run_forward` for each allowed clockwise rotation.

    `pixels` has shape (view_count, 3, height, width). `extents` has shape (view_count, 2, 2): each
    view's top and bottom, and left and right, in an image that spans -1 to 1. The first axis of
    both results runs over the rotations, and within each over the views.
    """
    views = normalize_views(pixels)
    rotated = [np.rot90(views, -turns, (1, 2)) for turns in range(0, 4, rotation_step)]
    vertical, horizontal = np.moveaxis(extents[..., :1] + np.diff(extents) * BAND_POSITIONS, 1, 0)
    band_heights = np.stack([vertical, horizontal, -vertical[:, ::-1], -horizontal[:, ::-1]])
    return np.concatenate(rotated), band_heights[::rotation_step].reshape(-1, len(BAND_POSITIONS))


def run_forward(
    xp: Any,
    weights: Weights,
    views: Tensor,
    band_heights: Tensor,
    zoom_index: int | Tensor,
    normalize: Callable[[int, Tensor], Tensor] | None = None,
) -> Tensor:
    """Return the logit that each of `views` is upright, shape (view_count,).

    `zoom_index` selects the output layer, for all views or for each. In training, `normalize` is
    the batch normalization of a layer's outputs; stored weights have it folded in.
    """
    values = views
    for layer, (size, stride, _) in enumerate(CONVOLUTION_LAYERS):
        values = apply_convolution(xp, values, weights[f"kernel{layer}"], size, stride)
        if normalize is not None:
            values = normalize(layer, values)
        values += weights[f"bias{layer}"]
        values = apply_relu(xp, values)
    # A feature's logit is linear in its vertical position in the image: sky belongs at the top.
    intercept, slope = xp.moveaxis(values.mean(2) @ weights["head"][zoom_index], 2, 0)
    return (intercept + band_heights * slope).mean(1)


def predict_rotation_logits(
    weights: Weights, pixels: FloatArray, extents: FloatArray, zoom_index: int, rotation_step: int
) -> FloatArray:
    """Return the logit that each view is upright after each allowed clockwise rotation.

    The result has shape (view_count, 4 // rotation_step). See `build_inputs` for the arguments.
    """
    views, band_heights = build_inputs(pixels, extents, rotation_step)
    logits: FloatArray = run_forward(np, weights, views, band_heights, zoom_index)
    return logits.reshape(-1, len(pixels)).T
