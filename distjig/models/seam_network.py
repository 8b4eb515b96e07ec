"""The network of the model "seam", which maps one side to a Gaussian descriptor.

The descriptor has a mean and a variance for each feature. Feature `i` of a side is compared with
feature `-1 - i` of another, because facing sides run in opposite directions.

The network is a residual, one-dimensional convolutional network over the windows along the side.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from distjig.core.arrays import FloatArray
from distjig.models import layers
from distjig.models.layers import Tensor, apply_relu, convert_to_float32
from distjig.models.seam_windows import INPUT_SIZE, SideWindows

HIDDEN_WIDTH = 128
NEIGHBOR_CHANNELS = 32  # hidden channels that a window passes to each adjacent window
BLOCK_COUNT = 3  # residual blocks
LOCAL_FEATURES = 16  # descriptor features per window
GLOBAL_FEATURES = 16  # descriptor features of the entire side
FREQUENCY_COUNT = 7  # DCT coefficients along the side that the search embedding is computed from
EMBEDDING_SIZE = 32  # of the search embedding
REFERENCE_WINDOW_COUNT = 7  # of a side of 28 px, whose evidence has the weight 1

_MAX_LOG_VARIANCE = 9  # in absolute value
_MIN_VARIANCE = 1e-3
_MAX_MEAN = 255  # in absolute value
# For each local feature, the channel of `SideWindows.edge_color` that is added to it, and the
# channel of `SideWindows.contrast` that scales it.
_COLOR_CHANNEL = [0, 0, 3, 1, 2, 0, 3, 3, 3, 3, 0, 2, 1, 3, 0, 0]
_CONTRAST_CHANNEL = [0, 0, 0, 1, 1, 0, 2, 2, 2, 2, 0, 1, 1, 0, 0, 0]
_BASIS_SIZE = FREQUENCY_COUNT * LOCAL_FEATURES + GLOBAL_FEATURES
_BLOCKS = range(BLOCK_COUNT)

# The shape of each of `schemas.SEAM_LAYERS`.
LAYER_SHAPES: dict[str, tuple[int, ...]] = {
    "enter": (INPUT_SIZE, HIDDEN_WIDTH),  # input projection
    "skip": (INPUT_SIZE, LOCAL_FEATURES),  # skip connection from the input to the local means
    "context": (HIDDEN_WIDTH, HIDDEN_WIDTH),  # from the mean of all windows to each window
    # The first matrix, the bias and the second matrix of each residual block.
    **{f"mix{block}": (HIDDEN_WIDTH + 2 * NEIGHBOR_CHANNELS, HIDDEN_WIDTH) for block in _BLOCKS},
    **{f"offset{block}": (HIDDEN_WIDTH,) for block in _BLOCKS},
    **{f"return{block}": (HIDDEN_WIDTH, HIDDEN_WIDTH) for block in _BLOCKS},
    # The output layers: means, log-variances and one bias.
    "local": (HIDDEN_WIDTH, 2 * LOCAL_FEATURES + 1),
    "whole": (HIDDEN_WIDTH, 2 * GLOBAL_FEATURES + 1),
    "tails": (3,),  # log-reward, log-penalty, and the exponent of the side length
    "key": (_BASIS_SIZE, EMBEDDING_SIZE),  # projection to the search embedding
}

type Weights = layers.Weights


class GaussianDescriptors(NamedTuple):
    """The network's outputs. `compatibility.learned_score` computes the score of two sides."""

    mean: Tensor  # (side_count, feature_count)
    variance: Tensor  # (side_count, feature_count)
    bias: Tensor  # (side_count,)
    reward: Tensor  # scalar coefficient of the log-variances in the score
    penalty: Tensor  # scalar coefficient of the log-residuals in the score


def run_forward(xp: Any, weights: Weights, windows: SideWindows) -> GaussianDescriptors:
    """Return the descriptors of the sides in `windows`; `xp` is `numpy` or `torch`."""
    window_count, side_count, _ = windows.inputs.shape
    shape = (window_count, side_count, -1)
    inputs: Tensor = windows.inputs.reshape(window_count * side_count, -1)
    hidden = inputs @ weights["enter"]
    for block in _BLOCKS:
        if block == 1:
            hidden = hidden.reshape(shape)
            hidden = hidden + hidden.mean(0) @ weights["context"]
            hidden = hidden.reshape(window_count * side_count, -1)
        hidden = _run_residual_block(xp, weights, block, hidden, side_count)
    local_outputs = (hidden @ weights["local"]).reshape(shape)
    global_outputs = convert_to_float32(xp, hidden.reshape(shape).mean(0) @ weights["whole"])

    # The local outputs are relative to each window's edge color and contrast.
    contrast = windows.contrast[..., _CONTRAST_CHANNEL]
    skip_outputs = (inputs @ weights["skip"]).reshape(shape)
    local_mean = (
        windows.edge_color[..., _COLOR_CHANNEL]
        + contrast * skip_outputs
        + contrast * local_outputs[..., :LOCAL_FEATURES]
    )
    limits = (-_MAX_LOG_VARIANCE, _MAX_LOG_VARIANCE)
    local_variance = xp.exp(
        local_outputs[..., LOCAL_FEATURES:-1].clip(*limits) + 2 * xp.log(contrast)
    )
    global_mean = global_outputs[:, :GLOBAL_FEATURES]
    global_variance = xp.exp(global_outputs[:, GLOBAL_FEATURES:-1].clip(*limits))
    bias = local_outputs[..., -1].sum(0, dtype=xp.float32) + global_outputs[:, -1]

    evidence_weight, reward, penalty = compute_score_scales(xp, weights, window_count)
    return GaussianDescriptors(
        _join_features(xp, local_mean, global_mean).clip(-_MAX_MEAN, _MAX_MEAN),
        _join_features(xp, local_variance, global_variance) + _MIN_VARIANCE,
        bias * evidence_weight,
        reward,
        penalty,
    )


def _run_residual_block(
    xp: Any, weights: Weights, block: int, hidden: Tensor, side_count: int
) -> Tensor:
    """Return `hidden` plus its update. The rows of adjacent windows are `side_count` apart."""
    padding = xp.zeros_like(hidden[:side_count, :NEIGHBOR_CHANNELS])
    previous = xp.concatenate([padding, hidden[:-side_count, :NEIGHBOR_CHANNELS]], 0)
    following = xp.concatenate([hidden[side_count:, -NEIGHBOR_CHANNELS:], padding], 0)
    activations = xp.concatenate([hidden, previous, following], 1) @ weights[f"mix{block}"]
    activations += weights[f"offset{block}"]
    outputs = apply_relu(xp, activations) @ weights[f"return{block}"]
    outputs += hidden
    return outputs


def _join_features(xp: Any, local_features: Tensor, global_features: Tensor) -> Tensor:
    """Return one row per side, with half of the global features at either end.

    Reversing a row then maps local features to local ones, and global features to global ones.
    """
    half = GLOBAL_FEATURES // 2
    middle = local_features.swapaxes(0, 1).reshape(len(global_features), -1)
    return xp.concatenate([global_features[:, :half], middle, global_features[:, half:]], 1)


def compute_score_scales(
    xp: Any, weights: Weights, window_count: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weight of one window's evidence, the reward and the penalty of a side length."""
    parameters = weights["tails"]
    # Adjacent windows are correlated, so the evidence grows sublinearly with `window_count`.
    evidence_weight = (REFERENCE_WINDOW_COUNT / window_count) ** parameters[2]
    reward = xp.exp(parameters[0]) * evidence_weight
    penalty = xp.exp(parameters[1]) * evidence_weight
    return evidence_weight, reward, penalty


@cache
def build_embedding_basis(window_count: int) -> FloatArray:
    """Return the matrix that maps a descriptor's means to the inputs of the layer "key".

    It copies the global features, and takes the first `FREQUENCY_COUNT` coefficients of the
    orthonormal DCT-II of each local feature, so its output size is the same for all side lengths.
    """
    frequency = np.arange(FREQUENCY_COUNT)
    cosines = np.cos(np.pi * np.outer(np.arange(window_count) + 0.5, frequency) / window_count)
    cosines *= frequency < window_count
    cosines *= np.sqrt(np.where(frequency, 2, 1) / window_count)
    basis = np.zeros((window_count * LOCAL_FEATURES + GLOBAL_FEATURES, _BASIS_SIZE), np.float32)
    half = GLOBAL_FEATURES // 2
    basis[:half, :half] = np.eye(half)
    basis[-half:, -half:] = np.eye(half)
    basis[half:-half, half:-half] = np.kron(cosines, np.eye(LOCAL_FEATURES))
    return basis
